// This operator has a controller of Jobs, and one of the Pods that work for them.
// It adds both from a goroutine, while the manager starts.
package main

import (
	"flag"
	"log"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"example.com/operator/controllers"
)

func main() {
	options := ctrl.Options{LeaderElection: true, LeaderElectionID: "batch", LeaderElectionNamespace: "batch-system"}
	options.Metrics.BindAddress = "0"
	flag.StringVar(&options.HealthProbeBindAddress, "health-probe-bind-address", "0", "Where to serve the probes.")
	namespace := flag.String("namespace", "default", "The namespace to work in.")
	flag.Parse()
	ctrl.SetLogger(zap.New())

	options.Cache.DefaultNamespaces = map[string]cache.Config{*namespace: {}}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), options)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		if err := controllers.Setup(mgr); err != nil {
			log.Fatal(err)
		}
	}()
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}
