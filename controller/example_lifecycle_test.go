package controller_test

import (
	"context"
	"log"
	"sync"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"envshard.dev/envshard/controller"
)

// A registrar keeps a DNS record for each Service.
type registrar struct {
	dns interface {
		Set(ctx context.Context, name, address string) error
		Remove(ctx context.Context, name string) error
	}
	// addresses has what was last set, by uid.
	addresses sync.Map
}

func (r *registrar) Reconcile(ctx context.Context, service *corev1.Service) (ctrl.Result, error) {
	if last, _ := r.addresses.Load(service.UID); last == service.Spec.ClusterIP {
		return ctrl.Result{}, nil
	}
	if err := r.dns.Set(ctx, service.Name+"."+service.Namespace, service.Spec.ClusterIP); err != nil {
		return ctrl.Result{}, err
	}
	r.addresses.Store(service.UID, service.Spec.ClusterIP)
	return ctrl.Result{}, nil
}

// The record outlives this process, so its removal needs a finalizer.
func (r *registrar) Finalize(ctx context.Context, service *corev1.Service) (ctrl.Result, error) {
	return ctrl.Result{}, r.dns.Remove(ctx, service.Name+"."+service.Namespace)
}

// What is in memory must go when the object is deleted, and when it moves.
func (r *registrar) Deleted(_ context.Context, last *corev1.Service) error {
	r.addresses.Delete(last.UID)
	return nil
}

func (r *registrar) Released(_ context.Context, last *corev1.Service) {
	r.addresses.Delete(last.UID)
}

var _ interface {
	controller.Finalizer[*corev1.Service]
	controller.Deleter[*corev1.Service]
	controller.Releaser[*corev1.Service]
} = (*registrar)(nil)

func ExampleLifecycle() {
	b := ctrl.NewControllerManagedBy(mgr).For(&corev1.Service{})
	err := controller.Complete(mgr, b, &corev1.Service{}, controller.Lifecycle(&registrar{}))
	if err != nil {
		log.Fatal(err)
	}
}
