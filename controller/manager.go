package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller/internal/election"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/steward"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/observability"
	"envshard.dev/envshard/sharding"
)

// NewManager returns a manager whose process is one instance of an operator.
// It takes the place of ctrl.NewManager.
//
// Controllers built with [Complete] run in every instance, and so do webhooks.
// Whatever else needs leader election runs in the leader of the default
// environment alone. Its writes are refused while that instance does not lead,
// and Start returns an error once another does.
//
// The manager's own leader election is not used. If it is turned on, the
// instance waits while a process without envshard holds its Lease, and then
// keeps such processes out.
//
// The readiness check "envshard" fails while the instance cannot work.
func (o Options) NewManager(config *rest.Config, managerOptions manager.Options) (manager.Manager, error) {
	if config == nil {
		return nil, errors.New("NewManager needs a rest.Config, and got nil")
	}
	resolved, err := o.resolve()
	if err != nil {
		return nil, err
	}
	logger := managerOptions.Logger
	if logger.GetSink() == nil {
		logger = log.Log
	}
	in := &steward.Instance{
		Config: resolved, GiveUpAfter: o.GiveUpAfter, Partitioned: o.Cache == PartitionedCache,
		Clock: lease.SystemClock(), Feeds: &feed.Feeds{Partitioned: o.Cache == PartitionedCache},
		Log: logger.WithName("envshard").WithValues("environment", resolved.Environment),
	}
	m := &shardedManager{instance: in, cacheOptions: managerOptions.Cache, singletons: newSingletons()}
	if m.leases, err = lease.NewClient(config, resolved.LeaseNamespace, resolved.Operator, resolved.LeaseDuration/2); err != nil {
		return nil, err
	}
	if m.guard, err = newGuard(config, managerOptions, in); err != nil {
		return nil, err
	}
	in.Recorder, err = observability.New(observability.Config{
		Operator: resolved.Operator, Environment: resolved.Environment, Logger: in.Log,
		TracerProvider: o.TracerProvider, MeterProvider: o.MeterProvider,
		State: m.state, OnWar: in.TellWar, OnWarEnd: in.TellWarEnd,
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
	instance     *steward.Instance
	cacheOptions cache.Options
	leases       *lease.Client
	// guard is nil for an operator that never had leader election.
	guard      *election.Guard
	singletons *singletons
	door       door

	// started says that Start was called, and prepared that it has made the member.
	started, prepared atomic.Bool
}

// Add keeps back what needs leader election, for the default environment's leader.
func (m *shardedManager) Add(runnable manager.Runnable) error {
	if isSingleton(runnable) {
		m.singletons.add(runnable)
		return nil
	}
	return m.Manager.Add(runnable)
}

// GetAPIReader never shows a reconcile a new object in place of its own, or its
// own without the claim.
func (m *shardedManager) GetAPIReader() client.Reader {
	return steward.APIReader(m.Manager.GetAPIReader())
}

// Elected is closed when the instance starts the singletons.
func (m *shardedManager) Elected() <-chan struct{} { return m.singletons.elected }

// Start runs the manager. When ctx ends, the instance drains and releases its
// Lease before the controllers and caches stop.
func (m *shardedManager) Start(ctx context.Context) error {
	if m.started.Swap(true) {
		return errors.New("manager already started")
	}
	in := m.instance
	defer in.Recorder.Close()
	core, err := coreclient.NewForConfigAndClient(m.GetConfig(), m.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("cannot build a client for Events: %w", err)
	}
	events := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{SpamKeyFunc: spamKey}))
	defer events.Shutdown()
	events.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: core.Events("")})
	in.Events = events.NewRecorder(m.GetScheme(), corev1.EventSource{Component: in.Config.Operator, Host: in.Config.Host})

	for i, s := range in.Stewards {
		in.Config.Profile.Kinds[i].Finalized = s.Finalized()
		s.Prepare()
		defer s.Close()
	}
	in.Member = sharding.NewMember(in.Config)
	m.door.init(in.Member, m.guard != nil)
	in.Narrow()
	m.prepared.Store(true)
	if err := m.Manager.Add(unelected(m.run)); err != nil {
		return err
	}
	return m.Manager.Start(ctx)
}

func (m *shardedManager) state() observability.State {
	if !m.prepared.Load() {
		return observability.State{}
	}
	return m.instance.State()
}

// Instance is for package shardtest.
func (m *shardedManager) Instance() *steward.Instance { return m.instance }

// Ready is the readiness check.
func (m *shardedManager) Ready(*http.Request) error {
	if !m.prepared.Load() {
		return errStarting
	}
	return m.door.ready()
}

// unelected is a Runnable of the group that the manager stops, and waits for,
// before it stops the controllers.
type unelected func(context.Context) error

func (u unelected) Start(ctx context.Context) error { return u(ctx) }

func (unelected) NeedLeaderElection() bool { return false }

// spamKey gives each reason an allowance of its own. client-go's is one for all
// the Warnings of an object, so that frequent ones would drown a war's reminder.
func spamKey(event *corev1.Event) string {
	object := event.InvolvedObject
	return path.Join(object.Kind, object.Namespace, object.Name, string(object.UID), event.Reason)
}
