// Package subject is the operator that the fault suite runs. It uses only
// envshard's public API, works on the ConfigMaps of one namespace, and logs
// everything that it does as a [history.Event].
package subject

import (
	"flag"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	runtimecontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/test/internal/history"
)

// Run is the operator's main function. It returns after SIGTERM.
func Run(args []string) error {
	flags := flag.NewFlagSet(Operator, flag.ContinueOnError)
	var (
		name       = flags.String("name", "", "the process's name in the history")
		namespace  = flags.String("namespace", "", "where its objects are")
		kubeconfig = flags.String("kubeconfig", "", "the path of its kubeconfig")
		logPath    = flags.String("history", "", "the log to append to")
		probes     = flags.String("health-probe-bind-address", "0", "where to serve /healthz and /readyz")
		qps        = flags.Int("qps", -1, "the client's rate limit")
		followers  = flags.Bool("followers", false, "whether Secrets follow the ConfigMaps that control them")
	)
	options := controller.Options{Operator: Operator, DefaultEnvironment: "prod"}
	options.BindFlags(flags)
	if err := flags.Parse(args); err != nil {
		return err
	}
	options.Version = *name // Leases show it, which ties an identity to its process.

	ctx := ctrl.SetupSignalHandler()
	ctrl.SetLogger(textlogger.NewLogger(textlogger.NewConfig()))
	log, err := history.OpenLog(*logPath)
	if err != nil {
		return fmt.Errorf("cannot open the history: %w", err)
	}
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return err
	}
	config.QPS, config.Burst = float32(*qps), *qps
	mgr, err := options.NewManager(config, manager.Options{
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{*namespace: {}}},
		Metrics: server.Options{BindAddress: "0"}, HealthProbeBindAddress: *probes,
	})
	if err != nil {
		return err
	}
	builder := ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).
		WithOptions(runtimecontroller.Options{MaxConcurrentReconciles: 32})
	r := &reconciler{client: mgr.GetClient(), log: log, process: *name}
	if err := controller.Complete(mgr, builder, &corev1.ConfigMap{}, controller.Lifecycle[*corev1.ConfigMap](r)); err != nil {
		return err
	}
	if *followers {
		builder := ctrl.NewControllerManagedBy(mgr).For(&corev1.Secret{}).WithOptions(runtimecontroller.Options{MaxConcurrentReconciles: 32})
		follower := controller.Lifecycle[*corev1.Secret](follower{r})
		if err := controller.Complete(mgr, builder, &corev1.Secret{}, follower, controller.Follows(&corev1.ConfigMap{}, nil)); err != nil {
			return err
		}
	}
	// The test may notice an exit that it did not cause only much later.
	defer log.Record(history.Event{Kind: history.Exited, Process: *name})
	return mgr.Start(ctx)
}
