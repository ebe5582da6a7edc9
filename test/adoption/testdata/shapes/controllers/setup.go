package controllers

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// +kubebuilder:rbac:groups=core,resources=configmaps;secrets,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=extensions;apps,resources={deployments,statefulsets},verbs=get;list;watch;update
// +kubebuilder:rbac:groups="",resources=events,verbs=create
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get;list;watch,namespace=op-system

type idle struct{}

func (idle) Reconcile(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, nil }

func Setup(mgr ctrl.Manager) error {
	return errors.Join(chain(mgr), inCondition(mgr), variable(mgr, true), built(mgr), watchesOnly(mgr), keys(mgr),
		withoutBuilder(mgr), withOptions(mgr), generic(mgr, &corev1.Secret{}), left(mgr), SetupShared(mgr))
}

func chain(mgr ctrl.Manager) error {
	// This comment is about the chain.
	return ctrl.NewControllerManagedBy(mgr).
		For(&corev1.ConfigMap{}). // This one is about the kind.
		Named("chain").
		// And this is about the reconciler.
		Complete(idle{})
}

func inCondition(mgr ctrl.Manager) error {
	if err := ctrl.NewControllerManagedBy(mgr).For(&corev1.Node{}).Complete(idle{}); err != nil {
		return err
	} else if err := ctrl.NewControllerManagedBy(mgr).For(&corev1.Pod{}).Complete(idle{}); err != nil {
		return err
	}
	return nil
}

func variable(mgr ctrl.Manager, owns bool) error {
	b := statefulSets(mgr)
	if owns {
		b = b.Owns(&corev1.Pod{})
	}
	b.Named("sets")
	return b.Complete(idle{})
}

func built(mgr ctrl.Manager) error {
	b := &appsv1.Deployment{}
	_, err := builder.ControllerManagedBy(mgr).For(b).Build(idle{})
	return err
}

func watchesOnly(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).Named("watches").Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{}).Complete(idle{})
}

func keys(mgr ctrl.Manager) error {
	one := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request { return []ctrl.Request{{}} })
	return ctrl.NewControllerManagedBy(mgr).Named("keys").Watches(&corev1.Secret{}, one).Complete(
		idle{},
	)
}

func withoutBuilder(mgr ctrl.Manager) error {
	c, err := controller.New("new", mgr, controller.Options{Reconciler: idle{}, MaxConcurrentReconciles: 2})
	if err != nil {
		return err
	}
	return c.Watch(source.Kind(mgr.GetCache(), &corev1.Secret{}, &handler.TypedEnqueueRequestForObject[*corev1.Secret]{}))
}

func withOptions(mgr ctrl.Manager) error {
	var options controller.Options
	options.Reconciler = idle{}
	_, err := controller.New("options", mgr, options)
	return err
}

func generic[T client.Object](mgr ctrl.Manager, object T) error {
	return ctrl.NewControllerManagedBy(mgr).For(object).Named("generic").Complete(idle{})
}

func left(mgr ctrl.Manager) error {
	//envshard:leader It counts every Service.
	services := ctrl.NewControllerManagedBy(mgr).For(&corev1.Service{})
	kept := services.Complete(idle{})
	byText := reconcile.TypedFunc[string](func(context.Context, string) (ctrl.Result, error) { return ctrl.Result{}, nil })
	return errors.Join(kept,
		builder.TypedControllerManagedBy[string](mgr).Named("strings").Complete(byText),
		ctrl.NewControllerManagedBy(mgr).For(&corev1.Namespace{}, builder.OnlyMetadata).Complete(idle{}),
		ctrl.NewControllerManagedBy(struct{ ctrl.Manager }{mgr}).For(&corev1.LimitRange{}).Complete(idle{}))
}

func SetupShared(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.ServiceAccount{}).Complete(idle{})
}
