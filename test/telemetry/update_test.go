package telemetry

import (
	"context"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/test/internal/harness"
)

func TestAnUpdateNamesTheFieldsThatItChanges(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	custom, secret := token(o.name, "ci"), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "uncached"}}
	cluster.Create(t, custom, secret)
	updates := func(ctx context.Context, c client.Client, given *corev1.ConfigMap) error {
		// Each step runs only if all before it have succeeded.
		for _, step := range []func() error{
			func() error { return c.Get(ctx, client.ObjectKeyFromObject(secret), secret) },
			func() error {
				secret.Data = map[string][]byte{"token": []byte("hunter2")}
				return c.Update(ctx, secret)
			},
			func() error { return c.Get(ctx, client.ObjectKeyFromObject(custom), custom) },
			func() error { custom.Spec.Suspend = true; return c.Update(ctx, custom) },
			func() error {
				custom.Status.ObservedGeneration, custom.Spec.Suspend = 2, false
				return c.Status().Update(ctx, custom)
			},
			func() error {
				return cluster.Client.Patch(t.Context(), given.DeepCopy(), merge(`{"data":{"theirs":"x"}}`))
			},
			func() error { given.Data["late"] = "x"; return c.Update(ctx, given) },
		} {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	}
	done := make(chan error, 1)
	var once sync.Once
	o.reconciling = func(ctx context.Context, c client.Client, given *corev1.ConfigMap) error {
		once.Do(func() { done <- updates(ctx, c, given) })
		return nil
	}
	c := o.start("prod", func(options *manager.Options, _ *controller.Options) {
		options.Scheme, options.Client.Cache = cluster.Scheme, &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}
	}).client
	object := configMap(o.name, "a")
	object.Data = map[string]string{"by": "prod"}
	cluster.Create(t, object)
	if err := <-done; !apierrors.IsConflict(err) {
		t.Fatalf("the last update got %v", err)
	}
	for _, paths := range []string{`["data.token"]`, `["spec.suspend"]`, `["status.observedGeneration"]`} {
		harness.Must(t, o.wrote(paths, "applied"))
	}
	harness.Must(t, o.wrote(`["data.late"]`, "conflict"))

	// Outside a reconcile there is only the cache to go by.
	harness.Eventually(t, "the cache has the last write", func() error {
		harness.Must(t, c.Get(t.Context(), client.ObjectKeyFromObject(object), object))
		return equal(object.Data["theirs"], "x")
	})
	delete(object.Data, "theirs")
	harness.Must(t, c.Update(t.Context(), object))
	harness.Must(t, o.wrote(`["data.theirs"]`, "applied"))
}
