package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"envshard.dev/envshard/controller"
)

// This controller joins those of ../rules once they are adopted.
type hooks struct{}

func (hooks) Reconcile(_ context.Context, page *corev1.ConfigMap) (ctrl.Result, error) {
	size.WithLabelValues(page.Namespace, page.Name).Set(1)
	return ctrl.Result{}, nil
}

func (hooks) Finalize(_ context.Context, page *corev1.ConfigMap) (ctrl.Result, error) {
	go println(page.Name)
	return ctrl.Result{}, nil
}

func (hooks) Released(_ context.Context, page *corev1.ConfigMap) {
	size.DeleteLabelValues(page.Namespace, page.Name)
}

func setupHooks(mgr ctrl.Manager) error {
	b := ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Named("hooks")
	return controller.Complete(mgr, b, &corev1.ConfigMap{}, controller.Lifecycle(hooks{}))
}
