package adoption

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/test/internal/harness"
)

func TestAReconcileMayRemoveItsOwnRouteThroughAnObjectThatHasOnlyAName(t *testing.T) {
	o := newOperator(t)
	named := func() metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: o.name, Name: "a"} }
	o.setup = func(mgr manager.Manager, _ string) error {
		return controller.Complete(mgr, configMaps(mgr), &corev1.ConfigMap{}, kept(mgr, func(ctx context.Context, _ *corev1.ConfigMap) (reconcile.Result, error) {
			removal := mergePatch(`{"metadata":{"annotations":{"` + o.keys.Route + `":null},"labels":{"patched":"yes"}}}`)
			return reconcile.Result{}, mgr.GetClient().Patch(ctx, &corev1.ConfigMap{ObjectMeta: named()}, removal)
		}))
	}
	own := &corev1.ConfigMap{ObjectMeta: named()}
	own.Annotations = map[string]string{o.keys.Route: "prod"}
	cluster.Create(t, own)
	o.start("prod")
	harness.Eventually(t, "the patches", func() error { return harness.Expect(refresh(t, own).Labels["patched"] != "", "there is none") })

	if route := refresh(t, &corev1.ConfigMap{ObjectMeta: named()}).Annotations[o.keys.Route]; route != "" {
		t.Errorf("its own object still has the route %q", route)
	}
}
