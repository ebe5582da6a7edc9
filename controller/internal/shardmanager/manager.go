// Package shardmanager wires one instance together, around controller-runtime's manager. It is
// the only package that knows controller-runtime's insides. [New] shows what depends on what.
package shardmanager

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"envshard.dev/envshard/controller/internal/authorview"
	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/crashnote"
	"envshard.dev/envshard/controller/internal/credentials"
	"envshard.dev/envshard/controller/internal/driver"
	"envshard.dev/envshard/controller/internal/election"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/marks"
	"envshard.dev/envshard/controller/internal/monitor"
	"envshard.dev/envshard/controller/internal/report"
	"envshard.dev/envshard/controller/internal/share"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/lease"
)

// A Manager is controller-runtime's manager, for a process that is one instance of an operator.
type Manager struct {
	manager.Manager

	// [New] sets these, and they do not change afterwards.
	config    *member.Config
	clock     lease.Clock
	log       logr.Logger
	inspector inspector
	// restConfig has the fence. The library's own clients use it through plugin.
	restConfig *rest.Config
	plugin     *credentials.Backoff
	core       coreclient.CoreV1Interface

	leases *leaseclient.Client
	member *member.Member
	// election is nil for an operator that never had leader election.
	election      *election.Guard
	joinCondition *joinCondition
	singletons    *singletons
	// note is opened by Start, unless notePath is empty.
	note     crashnote.File
	notePath string

	feeds    *feed.Feeds
	share    *share.Share
	marks    *marks.Guard
	view     *authorview.View
	instance *driver.Instance

	recorder *telemetry.Recorder
	events   record.EventBroadcaster
	reporter *report.Reporter
	monitor  *monitor.Monitor

	// aborted takes an error with which Start is to return at once.
	aborted chan error
	// membership is set by Start.
	membership *membership
	// webhooks is the server that the author gets. serving has it once they have asked for it, and any that they have added.
	webhooks webhook.Server
	serving  concurrent.List[webhook.Server]
	asked    sync.Once

	// building is held while a controller is built, and while started is set.
	building sync.Mutex
	// started says that Start has been called.
	started atomic.Bool
	// postponed registers the controllers whose placement depends on the others. Start runs it, when all are known.
	postponed []func() error
	// adding guards intercepted, which is nil except while a controller is built.
	adding      sync.Mutex
	intercepted *[]manager.Runnable
}

// GetWebhookServer notes that the operator has webhooks. The embedded manager runs the server only if it was asked for.
func (m *Manager) GetWebhookServer() webhook.Server {
	m.Manager.GetWebhookServer()
	m.asked.Do(func() { m.serving.Add(m.webhooks) })
	return m.webhooks
}

// GetConfig returns a config that still has its credentials. The embedded
// manager's has none if they come from a plugin.
func (m *Manager) GetConfig() *rest.Config { return m.restConfig }

// GetAPIReader returns a reader that protects a reconcile from two live copies of
// its object: a new object of the same name, and one that has lost the claim.
func (m *Manager) GetAPIReader() client.Reader {
	return m.view.APIReader(m.Manager.GetAPIReader())
}

// Elected is closed when the instance starts the singletons.
func (m *Manager) Elected() <-chan struct{} { return m.singletons.awaitElected() }

// Start runs the manager. When ctx ends, the instance drains and releases its
// Lease before the controllers and caches stop.
func (m *Manager) Start(ctx context.Context) (err error) {
	if err := m.prepare(); err != nil {
		return err
	}
	defer m.recorder.Close()
	defer m.events.Shutdown()
	defer m.keepCrashNote(ctx)()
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
func (m *Manager) abort(err error) {
	select {
	case m.aborted <- err:
	default:
	}
}

// prepare ends the set-up. A controller that is built from here on is a late one.
func (m *Manager) prepare() error {
	m.building.Lock()
	defer m.building.Unlock()
	if m.started.Load() {
		return errors.New("manager already started")
	}
	for _, register := range m.postponed {
		if err := register(); err != nil {
			return err
		}
	}
	m.share.Refresh()
	m.started.Store(true)
	return nil
}

// state is what the gauges report. A scrape can come while the manager is still being made.
func (m *Manager) state() telemetry.State {
	if !m.started.Load() {
		return telemetry.State{}
	}
	return m.instance.State()
}

// cached returns the cache's copy of an object as the author would see it, or nil.
func (m *Manager) cached(o telemetry.Object) runtime.Object {
	return m.marks.Hidden(m.feeds.PeekWhole(schema.FromAPIVersionAndKind(o.APIVersion, o.Kind), client.ObjectKey{Namespace: o.Namespace, Name: o.Name}))
}

// View returns what the instance knows of the Leases. It is for package shardtest.
func (m *Manager) View() *decision.View { return m.member.View() }

// OnReconciled is [driver.Instance.OnReconciled], for package shardtest.
func (m *Manager) OnReconciled(reconciled func(types.UID)) { m.instance.OnReconciled(reconciled) }

// Discard frees a manager that will never be started. It is for package shardtest.
func (m *Manager) Discard() {
	m.events.Shutdown()
	m.recorder.Close()
}

// Ready is the readiness check.
func (m *Manager) Ready(probe *http.Request) error {
	err := m.joinCondition.ready()
	// A Service sends nothing to a pod that is not ready. The cluster depends on a webhook
	// whether or not the instance can work, and so may the instance's own caches and Leases.
	if err != nil && (m.servesWebhooks(probe) || (m.election != nil && m.election.AwaitsWebhook())) {
		return nil
	}
	return err
}

func (m *Manager) servesWebhooks(probe *http.Request) bool {
	return slices.ContainsFunc(m.serving.All(), func(s webhook.Server) bool { return s.StartedChecker()(probe) == nil })
}

// everyInstance is a Runnable that needs no leader election. The manager stops
// those, and waits for them, before it stops the controllers and the caches.
// That order is what lets reconciles drain.
type everyInstance func(context.Context) error

func (run everyInstance) Start(ctx context.Context) error { return run(ctx) }

func (everyInstance) NeedLeaderElection() bool { return false }
