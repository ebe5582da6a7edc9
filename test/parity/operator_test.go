package parity

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
)

const operatorName = "parity"

// habits has the set-up of each way to write the operator. A file adds its own with [habit].
var habits = map[string]func(*operator) error{}

func habit(name string, setup func(*operator) error) string {
	habits[name] = setup
	return name
}

// An operator is the program under test. It works in one namespace.
type operator struct {
	ctrl.Manager
	journal
	mode, namespace string
	// placement is how [operator.complete] places a controller under envshard.
	placement string
	// clientset is made from the kubeconfig, and so passes nothing of the manager's.
	clientset kubernetes.Interface
}

func runOperator(args []string) error {
	var o operator
	var options ctrl.Options
	shards := controller.Options{Operator: operatorName}
	flags := flag.NewFlagSet(operatorName, flag.ExitOnError)
	shards.BindFlags(flags)
	habit := flags.String("habit", "", "")
	flags.StringVar(&o.mode, "mode", "", "")
	flags.StringVar(&o.process, "name", "", "")
	flags.StringVar(&o.path, "journal", "", "")
	flags.StringVar(&o.placement, "placement", "claimed", "claimed, unclaimed or leader")
	flags.StringVar(&shards.Finalizer, "finalizer", "", "")
	flags.StringVar(&options.HealthProbeBindAddress, "health-probe-bind-address", "0", "")
	flags.BoolVar(&options.LeaderElection, "leader-elect", false, "keep the old election Lease under envshard")
	options.GracefulShutdownTimeout = flags.Duration("shutdown-timeout", 30*time.Second, "")
	_ = flags.Parse(args) // It exits on an error.
	ctrl.SetLogger(zap.New())

	o.namespace = shards.LeaseNamespace
	options.Cache.DefaultNamespaces = map[string]cache.Config{o.namespace: {}}
	options.Metrics.BindAddress, options.Controller.MaxConcurrentReconciles = "0", 8
	if options.LeaderElection = options.LeaderElection || o.mode == leaderElection; options.LeaderElection {
		options.LeaderElectionID, options.LeaderElectionNamespace = operatorName, o.namespace
	}
	newManager := shards.NewManager
	if o.mode == leaderElection {
		// With envshard's default lease duration, these are controller-runtime's defaults.
		d := shards.LeaseDuration
		options.LeaseDuration, options.RenewDeadline, options.RetryPeriod = new(d*3/2), &d, new(d/5)
		newManager = ctrl.NewManager
	}
	var err error
	if o.clientset, err = kubernetes.NewForConfig(ctrl.GetConfigOrDie()); err != nil {
		return err
	}
	if o.Manager, err = newManager(ctrl.GetConfigOrDie(), options); err != nil {
		return err
	}
	if err := errors.Join(o.AddReadyzCheck("ping", healthz.Ping), habits[*habit](&o)); err != nil {
		return err
	}
	if err := o.Add(everywhere(func(context.Context) { o.note("started", "", "") })); err != nil {
		return err
	}
	return o.Start(ctrl.SetupSignalHandler())
}

type everywhere func(context.Context)

func (run everywhere) Start(ctx context.Context) error { run(ctx); return nil }

func (everywhere) NeedLeaderElection() bool { return false }

func (o *operator) configMaps() *builder.Builder {
	return ctrl.NewControllerManagedBy(o.Manager).For(&corev1.ConfigMap{})
}

// complete builds a controller whose reconciles are in the journal. This call and
// NewManager are all that the operator knows of envshard.
func (o *operator) complete(b *builder.Builder, object client.Object, r reconcile.Func, options ...controller.KindOption) error {
	noted := reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		kind := fmt.Sprintf("%T", object)
		o.note(begin, request.Name, kind)
		defer o.note(end, request.Name, kind)
		return r(ctx, request)
	})
	switch {
	case o.mode == leaderElection || o.placement == "leader":
		return b.Complete(noted)
	case o.placement == "unclaimed":
		options = append(options, controller.Unclaimed())
	}
	return controller.Complete(o.Manager, b, object, noted, options...)
}

// forConfigMaps is a reconciler that reads its ConfigMap, and notes the version of its data that it has served.
func (o *operator) forConfigMaps(work func(context.Context, *corev1.ConfigMap) (ctrl.Result, error)) reconcile.Func {
	return func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		var object corev1.ConfigMap
		if err := o.GetClient().Get(ctx, request.NamespacedName, &object); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		result, err := work(ctx, &object)
		if err == nil {
			o.note(served, object.Name, cmp.Or(object.Data["version"], "0"))
		}
		return result, err
	}
}

// plain has no habit: it only serves ConfigMaps.
var plain = habit("plain", func(o *operator) error {
	return o.complete(o.configMaps(), &corev1.ConfigMap{}, o.forConfigMaps(func(context.Context, *corev1.ConfigMap) (ctrl.Result, error) {
		return ctrl.Result{}, nil
	}))
})
