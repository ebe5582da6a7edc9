package informerpool_test

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/controller/informerpool"
)

// settingsReconciler follows the ConfigMap that a Deployment's annotation names.
type settingsReconciler struct{ pool *informerpool.Pool }

func (r settingsReconciler) Reconcile(ctx context.Context, deployment *appsv1.Deployment) (reconcile.Result, error) {
	key := client.ObjectKey{Namespace: deployment.Namespace, Name: deployment.Annotations["example.com/settings"]}
	if key.Name == "" {
		_, err := r.pool.Watch(ctx) // drops the watch, if there was one
		return reconcile.Result{}, err
	}
	watched, err := r.pool.Watch(ctx, informerpool.Target{
		Kind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), Namespace: key.Namespace, Name: key.Name,
	})
	if err != nil {
		return reconcile.Result{}, err
	}
	var settings corev1.ConfigMap
	if err := watched.Get(ctx, key, &settings); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	log.FromContext(ctx).Info("Read the settings", "keys", len(settings.Data))
	return reconcile.Result{}, nil
}

func Example() {
	shards := controller.Options{Operator: "settings", Environment: "laptop", LeaseNamespace: "settings-system"}
	mgr, err := shards.NewManager(config.GetConfigOrDie(), manager.Options{})
	if err != nil {
		panic(err)
	}
	pool, err := informerpool.New(mgr, informerpool.Options{})
	if err != nil {
		panic(err)
	}
	b := builder.ControllerManagedBy(mgr).For(&appsv1.Deployment{})
	if err := controller.Complete(mgr, b, &appsv1.Deployment{}, controller.Lifecycle(settingsReconciler{pool})); err != nil {
		panic(err)
	}
	if err := mgr.Start(signals.SetupSignalHandler()); err != nil {
		panic(err)
	}
}
