package controllers

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=pods,verbs=get;list;watch;create

// Setup adds the controllers.
func Setup(mgr ctrl.Manager) error {
	jobs := ctrl.NewControllerManagedBy(mgr).For(&batchv1.Job{})
	jobs = jobs.Owns(&corev1.Pod{})
	if err := jobs.Complete(&jobReconciler{mgr.GetClient()}); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).
		For(&corev1.Pod{}).
		WithEventFilter(predicate.NewPredicateFuncs(func(pod client.Object) bool { return metav1.GetControllerOf(pod) != nil })).
		Complete(podReconciler{})
}

// A jobReconciler gives each Job one Pod of the same name.
type jobReconciler struct{ client.Client }

func (r *jobReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	job, pod := &batchv1.Job{}, &corev1.Pod{}
	if err := r.Get(ctx, req.NamespacedName, job); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if r.Get(ctx, req.NamespacedName, pod) == nil {
		return ctrl.Result{}, nil
	}
	pod.Namespace, pod.Name, pod.Spec = job.Namespace, job.Name, job.Spec.Template.Spec
	if err := controllerutil.SetControllerReference(job, pod, r.Scheme()); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, client.IgnoreAlreadyExists(r.Create(context.TODO(), pod))
}

type podReconciler struct{}

func (podReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	ctrl.LoggerFrom(ctx).Info("Reconciled the Pod " + req.Name + ".")
	return ctrl.Result{}, nil
}
