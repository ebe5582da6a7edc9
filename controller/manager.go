package controller

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller/internal/shadow"
	"envshard.dev/envshard/controller/internal/shardmanager"
	"envshard.dev/envshard/internal/shadowapi"
)

// NewManager returns a manager whose process is one instance of an operator.
// It takes the place of ctrl.NewManager.
//
// Controllers built with [Complete] run in every instance, and so do webhooks.
// Whatever else needs leader election runs in the leader of the default
// environment alone.
//
// Start returns an error if the instance loses its Lease or the lead while it has
// work that cannot be stopped. The process must then exit, as under leader election.
// When the manager stops, peers wait for its reconciles and Runnables to return,
// for up to the GracefulShutdownTimeout and then until its Lease has run out.
//
// A GracefulShutdownTimeout that would cut the DrainTimeout short is raised.
// Client.DryRun is refused, because the library's own writes must be real. So is
// a version of controller-runtime whose controllers the library cannot wrap.
//
// The manager's own leader election is not used. If it is turned on, the
// instance waits while a process without envshard holds its Lease, and then
// keeps such processes out.
//
// The readiness check "envshard" fails while the instance cannot work, unless it
// serves webhooks: a Service sends nothing to a pod that is not ready.
//
// Under "envshard diff" the manager is a shadow's: see [IsShadow].
func (o Options) NewManager(config *rest.Config, managerOptions manager.Options) (manager.Manager, error) {
	if config == nil {
		return nil, errors.New("NewManager needs a rest.Config, and got nil")
	}
	isShadow := IsShadow(context.Background())
	if isShadow {
		o.Environment = cmp.Or(strings.TrimSpace(o.Environment), shadowapi.Environment)
	}
	resolved, err := o.resolve()
	if err != nil {
		return nil, err
	}
	if isShadow {
		return shardmanager.NewShadow(config, managerOptions, resolved, o.AllowShadow)
	}
	return shardmanager.New(config, managerOptions, shardmanager.Options{
		Config: resolved, GiveUpAfter: o.GiveUpAfter, Partitioned: o.Cache == PartitionedCache, CrashNote: o.crashNotePath(),
		TracerProvider: o.TracerProvider, MeterProvider: o.MeterProvider,
	})
}

// IsShadow reports whether "envshard diff" runs this code, on objects that
// production owns. Its writes to the cluster are then dry runs. Any other effect,
// such as a call to a cloud API or to another cluster, is real, so leave it out.
//
// A shadow is a whole process. The answer holds for any context, also for one
// that has been detached from its reconcile.
func IsShadow(context.Context) bool { return shadow.Active() }
