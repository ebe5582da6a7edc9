package controllers

import (
	"context"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This is as an envtest suite is, but uses the API server of $KUBECONFIG.
func TestAJobGetsAPod(t *testing.T) {
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	var options ctrl.Options
	options.Metrics.BindAddress = "0"
	options.Cache.DefaultNamespaces = map[string]cache.Config{"batch-system": {}}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), options)
	must(err)
	must(Setup(mgr))
	go mgr.Start(t.Context())

	job := &batchv1.Job{}
	job.Namespace, job.Name = "batch-system", "suite"
	job.Spec.Template.Spec = corev1.PodSpec{RestartPolicy: "Never", Containers: []corev1.Container{{Name: "main", Image: "example.com/main"}}}
	must(mgr.GetClient().Create(t.Context(), job))
	must(wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		return mgr.GetAPIReader().Get(ctx, client.ObjectKeyFromObject(job), &corev1.Pod{}) == nil, nil
	}))
}
