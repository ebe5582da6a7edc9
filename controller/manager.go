package controller

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"envshard.dev/envshard/controller/internal/crashnote"
	"envshard.dev/envshard/controller/internal/credentials"
	"envshard.dev/envshard/controller/internal/driver"
	"envshard.dev/envshard/controller/internal/election"
	"envshard.dev/envshard/controller/internal/lent"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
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
	inspector, err := newInspector()
	if err != nil {
		return nil, err
	}
	if IsShadow(context.Background()) {
		return o.newShadowManager(config, managerOptions, inspector)
	}
	resolved, err := o.resolve()
	if err != nil {
		return nil, err
	}
	logger := managerOptions.Logger
	if logger.GetSink() == nil {
		logger = log.Log
	}
	limit := lent.Narrow(&managerOptions.Cache)
	in := driver.NewInstance()
	in.Reporter = driver.Reporter{Config: resolved, Log: logger.WithName("envshard").WithValues("environment", resolved.Environment)}
	in.GiveUpAfter, in.Partitioned, in.CacheOptions = o.GiveUpAfter, o.Cache == PartitionedCache, managerOptions.Cache
	in.SyncTimeout = cmp.Or(managerOptions.Controller.CacheSyncTimeout, 2*time.Minute) // controller-runtime's default
	m := &shardedManager{instance: in, inspector: inspector, limit: limit, singletons: newSingletons(in), aborted: make(chan error, 1), notePath: o.crashNotePath()}
	m.shutdownTimeout = shutdownTimeout(managerOptions.GracefulShutdownTimeout, resolved)
	m.plugin.Log = in.Log
	if m.leases, err = lease.NewClient(m.plugin.Config(config), resolved.LeaseNamespace, resolved.Operator, resolved.LeaseDuration/2); err != nil {
		return nil, err
	}
	if m.guard, err = newGuard(m.plugin.Config(config), managerOptions, in); err != nil {
		return nil, err
	}
	in.Recorder, err = telemetry.New(telemetry.Config{
		Operator: resolved.Operator, Environment: resolved.Environment, Logger: in.Log,
		TracerProvider: o.TracerProvider, MeterProvider: o.MeterProvider,
		State: m.state, OnWar: in.ReportWar, OnWarEnd: in.ReportWarEnd, OnWrite: in.CountWrite,
	})
	if err != nil {
		return nil, err
	}
	if err := m.assemble(config, managerOptions); err != nil {
		in.Recorder.Close()
		return nil, err
	}
	return m, nil
}

type shardedManager struct {
	manager.Manager
	instance  *driver.Instance
	inspector inspector
	leases    *lease.Client
	// limit is set under "envshard borrow".
	limit lent.Limit
	// config has the fence. The library's own clients use it through plugin.
	config *rest.Config
	plugin credentials.Backoff
	// guard is nil for an operator that never had leader election.
	guard         *election.Guard
	singletons    *singletons
	joinCondition joinCondition
	membership    *membership
	aborted       chan error
	events        record.EventBroadcaster
	// note is nil unless notePath could be opened.
	note     *crashnote.File
	notePath string
	// shutdownTimeout is the GracefulShutdownTimeout of the embedded manager.
	shutdownTimeout time.Duration

	// building is held by Build, and guards started, which says that Start was called.
	building sync.Mutex
	started  bool
	// unplaced has what Start must do for the controllers whose placement depends on the others.
	unplaced []func() error
	// adding guards intercepted, which is nil except while Build makes a controller.
	adding      sync.Mutex
	intercepted *[]manager.Runnable
	// hasWebhooks says that the author has asked for the webhook server.
	hasWebhooks atomic.Bool
	// hasMember says that Start has set instance.Member. Probes and metrics come
	// in on other goroutines, and must not read it before.
	hasMember atomic.Bool
}

// GetWebhookServer notes that there is one. To ask for it is what makes it run.
func (m *shardedManager) GetWebhookServer() webhook.Server {
	defer m.hasWebhooks.Store(true)
	return m.instance.Marks.WebhookServer(m.Manager.GetWebhookServer())
}

// GetConfig returns a config that still has its credentials. The embedded
// manager's has none if they come from a plugin.
func (m *shardedManager) GetConfig() *rest.Config { return m.config }

// GetAPIReader returns a reader that protects a reconcile from two live copies of
// its object: a new object of the same name, and one that has lost the claim.
func (m *shardedManager) GetAPIReader() client.Reader {
	return driver.APIReader(m.Manager.GetAPIReader())
}

// Elected is closed when the instance starts the singletons.
func (m *shardedManager) Elected() <-chan struct{} { return m.singletons.awaitElected() }

// Start runs the manager. When ctx ends, the instance drains and releases its
// Lease before the controllers and caches stop.
func (m *shardedManager) Start(ctx context.Context) error {
	if err := m.prepare(); err != nil {
		return err
	}
	defer m.instance.Recorder.Close()
	defer m.events.Shutdown()
	stopWatching, err := m.watchCrashes(ctx)
	if err != nil {
		return err
	}
	defer stopWatching()
	if err := m.instance.CheckRoots(); err != nil {
		return err
	}
	m.membership = m.startMember(ctx)
	defer m.membership.stop()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopped := make(chan error, 1)
	go func() { stopped <- m.Manager.Start(ctx) }()
	select {
	case err = <-stopped:
	case err = <-m.aborted:
	}
	return err
}

// abort makes Start return at once. The embedded manager would first wait for the very work that does not end.
func (m *shardedManager) abort(err error) {
	select {
	case m.aborted <- err:
	default:
	}
}

// prepare makes the member. A controller that is built from here on is a late one.
func (m *shardedManager) prepare() error {
	m.building.Lock()
	defer m.building.Unlock()
	if m.started {
		return errors.New("manager already started")
	}
	for _, place := range m.unplaced {
		if err := place(); err != nil {
			return err
		}
	}
	in := m.instance
	m.openCrashNote()
	m.started, in.Member = true, sharding.NewMember(in.Config)
	m.joinCondition.init(in.Member, m.guard != nil)
	in.Refresh()
	m.hasMember.Store(true)
	return nil
}

// state is what the gauges report.
func (m *shardedManager) state() telemetry.State {
	if !m.hasMember.Load() {
		return telemetry.State{}
	}
	return m.instance.State()
}

// Instance is for package shardtest.
func (m *shardedManager) Instance() *driver.Instance { return m.instance }

// Ready is the readiness check.
func (m *shardedManager) Ready(probe *http.Request) error {
	err := errStarting
	if m.hasMember.Load() {
		err = m.joinCondition.ready()
	}
	// A Service sends nothing to a pod that is not ready. The cluster depends on a webhook
	// whether or not the instance can work, and so may the instance's own caches and Leases.
	if err != nil && (m.servesWebhooks(probe) || (m.guard != nil && m.guard.AwaitsWebhook())) {
		return nil
	}
	return err
}

func (m *shardedManager) servesWebhooks(probe *http.Request) bool {
	return m.hasWebhooks.Load() && m.Manager.GetWebhookServer().StartedChecker()(probe) == nil
}

// everyInstance is a Runnable that needs no leader election. The manager stops
// those, and waits for them, before it stops the controllers and the caches.
// That order is what lets reconciles drain.
type everyInstance func(context.Context) error

func (run everyInstance) Start(ctx context.Context) error { return run(ctx) }

func (everyInstance) NeedLeaderElection() bool { return false }
