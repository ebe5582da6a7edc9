package controller

import (
	"context"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type bare struct{}

func (bare) Reconcile(context.Context, *corev1.Secret) (reconcile.Result, error) {
	return reconcile.Result{}, nil
}

type byPointer struct{ bare }

func (*byPointer) Finalize(context.Context, *corev1.Secret) (reconcile.Result, error) {
	return reconcile.Result{}, nil
}

type mistyped struct{ bare }

func (mistyped) Deleted(context.Context, client.Object) error { return nil }

func TestOnlyTheMethodsThatExistBecomeHooks(t *testing.T) {
	for reconciler, finalizes := range map[reconcile.ObjectReconciler[*corev1.Secret]]bool{bare{}: false, &byPointer{}: true} {
		hooks, err := Lifecycle(reconciler).(hooked).hooks(&corev1.Secret{})
		if err != nil || (hooks.Finalize != nil) != finalizes || hooks.Deleted != nil || hooks.Released != nil {
			t.Errorf("%T has the hooks %+v (%v)", reconciler, hooks, err)
		}
	}
}

func TestALifecycleThatWouldMisbehaveIsRefused(t *testing.T) {
	for _, test := range []struct {
		reconciler reconcile.ObjectReconciler[*corev1.Secret]
		object     client.Object
		want       string
	}{
		{byPointer{}, &corev1.Secret{}, "a method Finalize that the library cannot call"},
		{mistyped{}, &corev1.Secret{}, "a method Deleted that the library cannot call"},
		{bare{}, &corev1.Pod{}, "takes a *v1.Secret"},
		{nil, &corev1.Secret{}, "got nil"},
	} {
		if _, err := Lifecycle(test.reconciler).(hooked).hooks(test.object); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%T gives %v, want an error with %q", test.reconciler, err, test.want)
		}
	}
	if _, err := Lifecycle(bare{}).Reconcile(t.Context(), reconcile.Request{}); !errors.Is(err, reconcile.TerminalError(nil)) {
		t.Errorf("a lifecycle outside Complete gives %v, want a terminal error", err)
	}
}
