package controller_test

import (
	"context"
	"flag"
	"log"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"envshard.dev/envshard/controller"
)

type greeter struct{}

func (greeter) Reconcile(ctx context.Context, cm *corev1.ConfigMap) (ctrl.Result, error) {
	ctrl.LoggerFrom(ctx).Info("Hello", "to", cm.Data["name"])
	return ctrl.Result{}, nil
}

// This is a whole operator. Run it any number of times, with --environment=prod
// or --environment=laptop, and one process greets each ConfigMap in the namespace "greeter".
func Example() {
	shards := controller.Options{Operator: "greeter", LeaseNamespace: "greeter"}
	shards.BindFlags(flag.CommandLine)
	flag.Parse()
	ctrl.SetLogger(zap.New())

	var options ctrl.Options
	// Each ConfigMap that it watches gets an annotation and two labels, so keep to one namespace.
	options.Cache.DefaultNamespaces = map[string]cache.Config{"greeter": {}}
	options.Metrics.BindAddress = "0" // No port, so that several can run on one machine.
	mgr, err := shards.NewManager(ctrl.GetConfigOrDie(), options)
	if err != nil {
		log.Fatal(err)
	}
	b := ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{})
	if err := controller.Complete(mgr, b, &corev1.ConfigMap{}, controller.Lifecycle(greeter{})); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}
