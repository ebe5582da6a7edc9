// Package replica is the operator that the benchmarks run. Its engines differ
// only in how the manager is made and the controller is completed.
package replica

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	runtimecontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/controller"
)

const (
	// Operator is the operator's name.
	Operator = "bench"
	// Workers is how many reconciles a process runs at once.
	Workers = 10
	// Leading is the number of no object: see [Config.Leads].
	Leading = -1
)

// An Engine is what decides which process reconciles.
type Engine string

const (
	// Election is controller-runtime's leader election, with its defaults.
	Election Engine = "leader election"
	// Releasing is Election with LeaderElectionReleaseOnCancel.
	Releasing Engine = "ReleaseOnCancel"
	// Envshard has its defaults too.
	Envshard Engine = "envshard"
)

// Config is a process's only argument, as JSON.
type Config struct {
	Engine Engine
	// Name shows in its Lease. Group names the election that it takes part in.
	Name, Group, Namespace string
	// Environment and Partitioned are for Envshard.
	Environment string
	Partitioned bool
	// Control and Probes are the addresses that it serves on.
	Control, Probes string

	// Objects is how many there are. Their names are the numbers from zero.
	Objects int
	// Pods makes them Pods, which under Envshard follow ConfigMaps.
	Pods bool
	// Leads adds a Runnable for the leader alone, which announces its start as object [Leading].
	Leads bool

	// A reconcile does one cached Get, and then what these ask for. Wait and
	// Write begin with /load. Each leads to another reconcile, so the queue is
	// never empty.
	Wait  time.Duration
	Write bool
	// StampOnce writes to each object that has no stamp, from the start.
	StampOnce bool
	// Announce prints a line for each reconcile: its time, the object's number and its stamp.
	Announce bool
	// AnnounceTo, if set, is the address that gets those lines, after one with the host's name.
	AnnounceTo string
	// Zipf makes each reconcile take 10 ms, and has the objects ask for so many workers in
	// all, by Zipf's law and at random moments. It begins with /load, or at once if Loaded.
	Zipf   float64
	Loaded bool

	// QPS, if set, limits the client's requests a second.
	QPS int
	// Collector, if set, is the URL to which every span is exported.
	Collector string
	// WatchHeap collects garbage often, so that a peak of the live heap is seen.
	WatchHeap bool
	// Profile, if set, is the path of the profiles to write, less their endings.
	Profile string
}

// Run is the operator's main function. It returns after SIGTERM.
func Run(argument string) error {
	var config Config
	if err := json.Unmarshal([]byte(argument), &config); err != nil {
		return fmt.Errorf("cannot read the configuration: %w", err)
	}
	ctx := ctrl.SetupSignalHandler()
	ctrl.SetLogger(textlogger.NewLogger(textlogger.NewConfig()))
	r := &reconciler{config: config, seen: make([]atomic.Bool, config.Objects), fed: make(chan struct{}, 1)}
	r.loaded.Store(config.Loaded)
	stop, err := r.instrument(ctx)
	if err != nil {
		return err
	}
	defer stop()

	restConfig, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	if restConfig.Wrap(r.count); config.QPS > 0 {
		restConfig.QPS, restConfig.Burst = float32(config.QPS), config.QPS*3/2
	}
	mgr, err := newManager(restConfig, config)
	if err != nil {
		return err
	}
	r.client = mgr.GetClient()
	b := builder.ControllerManagedBy(mgr).For(r.newObject()).
		WatchesRawSource(source.Func(r.keepQueue)).
		WithOptions(runtimecontroller.Options{MaxConcurrentReconciles: Workers})
	roots := builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{})
	switch {
	case config.Engine != Envshard && config.Pods:
		err = errors.Join(roots.Complete(r), b.Complete(r))
	case config.Engine != Envshard:
		err = b.Complete(r)
	case config.Pods:
		err = errors.Join(controller.Complete(mgr, roots, &corev1.ConfigMap{}, r),
			controller.Complete(mgr, b, &corev1.Pod{}, r, controller.Follows(&corev1.ConfigMap{}, nil)))
	default:
		err = controller.Complete(mgr, b, &corev1.ConfigMap{}, r)
	}
	if err == nil && config.Leads {
		err = mgr.Add(manager.RunnableFunc(func(context.Context) error {
			_, err := fmt.Fprintln(r.announcements, time.Now().UnixNano(), Leading, 0)
			return err
		}))
	}
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newManager(restConfig *rest.Config, config Config) (manager.Manager, error) {
	options := manager.Options{
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{config.Namespace: {}}},
		Metrics: server.Options{BindAddress: "0"}, HealthProbeBindAddress: config.Probes,
	}
	if config.Engine == Envshard {
		sharded := controller.Options{
			Operator: Operator, Environment: config.Environment, DefaultEnvironment: "prod",
			LeaseNamespace: config.Namespace, Version: config.Name,
		}
		if config.Partitioned {
			sharded.Cache = controller.PartitionedCache
		}
		return sharded.NewManager(restConfig, options)
	}
	options.LeaderElection, options.LeaderElectionReleaseOnCancel = true, config.Engine == Releasing
	options.LeaderElectionID, options.LeaderElectionNamespace = config.Group, config.Namespace
	mgr, err := manager.New(restConfig, options)
	if err != nil {
		return nil, err
	}
	return mgr, mgr.AddReadyzCheck("ping", healthz.Ping)
}
