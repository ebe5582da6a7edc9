package adoption

import (
	"context"
	"errors"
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
			return reconcile.Result{}, errors.Join(
				mgr.GetClient().Patch(ctx, &corev1.Secret{ObjectMeta: named()}, removal),
				mgr.GetClient().Patch(ctx, &corev1.ConfigMap{ObjectMeta: named()}, removal))
		}))
	}
	own, namesake := &corev1.ConfigMap{ObjectMeta: named()}, &corev1.Secret{ObjectMeta: named()}
	own.Annotations, namesake.Annotations = map[string]string{o.keys.Route: "prod"}, map[string]string{o.keys.Route: "prod"}
	cluster.Create(t, namesake, own)
	o.start("prod")
	harness.Eventually(t, "the patches", func() error { return harness.Expect(refresh(t, own).Labels["patched"] != "", "there is none") })

	if route := refresh(t, &corev1.ConfigMap{ObjectMeta: named()}).Annotations[o.keys.Route]; route != "" {
		t.Errorf("its own object still has the route %q", route)
	}
	if other := refresh(t, &corev1.Secret{ObjectMeta: named()}); other.Annotations[o.keys.Route] != "prod" || other.Labels["patched"] == "" {
		t.Errorf("an object of another kind has %v and %v", other.Annotations, other.Labels)
	}
}
