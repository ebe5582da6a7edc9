// Package driver drives the state machines of package engine in a real
// process. It tells them what the informers, the Leases and the controllers do,
// and carries out their effects. It decides nothing about ownership itself.
//
// Each controller has a [Dispatcher], which takes its requests from the queue to the
// author's code. It asks the kind's [Driver] whether a request is this instance's, or a
// [Follower] if the work has no claim. Claims, catching up and handovers run on the
// driver's own workers, so they never wait behind the author's code.
package driver

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"envshard.dev/envshard/controller/internal/authorview"
	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/controller/internal/marks"
	"envshard.dev/envshard/controller/internal/monitor"
	"envshard.dev/envshard/controller/internal/report"
	"envshard.dev/envshard/controller/internal/share"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/lease"
)

// Dependencies are what an [Instance] is made with. None of them changes afterwards.
type Dependencies struct {
	Config      *member.Config
	GiveUpAfter time.Duration
	Member      *member.Member
	Clock       lease.Clock

	Store *kinds.Store
	// Sharded is filled in by the instance, as controllers are added.
	Sharded *kinds.Sharded
	Share   *share.Share
	Marks   *marks.Guard
	View    *authorview.View

	Log      logr.Logger
	Recorder *telemetry.Recorder
	Reporter *report.Reporter
	Monitor  *monitor.Monitor
}

func (deps *Dependencies) partitionOf(key types.NamespacedName) format.Partition {
	return format.PartitionOf(key.Namespace, key.Name, deps.Config.Profile.ByNamespace)
}

// An Instance runs the sharded controllers of one process. Only the manager and
// the dispatchers know it: a driver or a follower is given the parts that it needs.
type Instance struct {
	deps      *Dependencies
	registry  *registry
	tasks     *tasks
	routes    *namespaceRoutes
	unclaimed *unclaimed
	// ended is closed by End.
	ended chan struct{}
	// reconciled is nil but in a test that uses shardtest.
	reconciled func(types.UID)

	// unsharded has the Runnables that the library does not shard.
	unsharded concurrent.List[format.Controller]
	// placementMu guards published, which says where each controller runs. It is nil until Start has finished.
	placementMu sync.Mutex
	published   []format.Controller
}

// NewInstance returns an instance with no controller. It reads the routes of namespaces through a client of their own.
func NewInstance(deps Dependencies, namespaces metadata.Interface) *Instance {
	in := &Instance{deps: &deps, registry: &registry{}, tasks: &tasks{started: concurrent.NewLatch()}, ended: make(chan struct{})}
	in.routes = newNamespaceRoutes(in.deps, namespaces, in.tasks, in.Review)
	in.unclaimed = newUnclaimed(deps.Member, deps.Clock, in.registry, in.tasks)
	return in
}

// OnReconciled has a function told of each call to a controller, as it ends. It must come before Start.
func (in *Instance) OnReconciled(reconciled func(types.UID)) { in.reconciled = reconciled }

// Review makes every driver look at its objects again, because the view or a
// namespace's route has changed. It does not block.
func (in *Instance) Review() {
	for _, d := range in.registry.drivers.All() {
		concurrent.Signal(d.reviews)
	}
	concurrent.Signal(in.unclaimed.reviews)
}

// tasks are the goroutines that last for as long as the instance works.
type tasks struct {
	// started is set once ctx and group are.
	started *concurrent.Latch
	ctx     context.Context
	group   *sync.WaitGroup
}

func (t *tasks) start(ctx context.Context, group *sync.WaitGroup) {
	t.ctx, t.group = ctx, group
	t.started.Set()
}

// repeat runs [concurrent.Repeat] in a goroutine.
func (t *tasks) repeat(signals <-chan struct{}, interval time.Duration, task func(context.Context)) {
	t.group.Go(func() { concurrent.Repeat(t.ctx, signals, interval, task) })
}
