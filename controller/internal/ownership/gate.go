package ownership

import (
	"context"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/trigger"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/sharding"
)

// Hooks are the author's code. Either Ordinary or Reconcile is set; the rest are
// optional, and go with Reconcile.
type Hooks struct {
	// Ordinary is a plain reconciler, which reads its object for itself.
	Ordinary  reconcile.Reconciler
	Reconcile func(context.Context, client.Object) (reconcile.Result, error)
	Finalize  func(context.Context, client.Object) (reconcile.Result, error)
	Deleted   func(context.Context, client.Object) error
	Released  func(context.Context, client.Object)
}

// A Gate stands between one controller and the author's code. It is that
// controller's reconciler, and one of its sources.
type Gate struct {
	Name  string
	Hooks Hooks
	// Unmanaged says that the author starts and stops the controller.
	Unmanaged bool

	in *Instance
	// early says that the manager starts the controller, and the instance waits for it.
	early bool
	// placer is the kind's driver, in which the controller has the number index, or its follower.
	placer placer
	index  int
	// objectless has the keys of a claimed kind that name no object. Only a plain reconciler is called for them.
	objectless *Follower
	// hasLocalSource says that some source may be fed in one instance alone.
	hasLocalSource atomic.Bool
	// run is nil until the controller starts.
	run atomic.Pointer[run]
	// started is set when a worker runs, and so every source has synced.
	started latch
	workers workerMeter

	triggers trigger.Ledger
	// inner is the queue that [Gate.WrapQueue] took, or nil. It is set before any source starts.
	inner queue
	// mu guards admitted, which has the requests on their way from the queue to Reconcile.
	mu       sync.Mutex
	admitted map[reconcile.Request]admission
}

// A placer decides which of a controller's requests are this instance's.
type placer interface {
	attach(context.Context, *Gate) error
	detach(*Gate)
	// ready is set once requests can be decided.
	ready() *latch
	// admit returns nil for a request that is not this instance's now.
	admit(context.Context, *Gate, types.NamespacedName, []telemetry.Trigger) admission
	placement() sharding.Controller
	// callsEachNewOwner reports whether the controller is sure to reconcile whatever comes to an instance.
	callsEachNewOwner() bool
	enqueueAll()
}

// A run is what a controller has once it is started.
type run struct {
	ctx   context.Context
	queue queue
}

// A latch is set once. It can be waited for, and tested cheaply.
type latch struct {
	done  chan struct{}
	once  sync.Once
	value atomic.Bool
}

func (l *latch) isSet() bool { return l.value.Load() }

func (l *latch) set() {
	l.once.Do(func() {
		l.value.Store(true)
		close(l.done)
	})
}

// NewGate returns a gate for [Instance.Add].
func (in *Instance) NewGate(hooks Hooks) *Gate {
	return &Gate{Hooks: hooks, in: in, started: latch{done: make(chan struct{})}, admitted: map[reconcile.Request]admission{}}
}

// startMarker is a request that no handler makes. It comes back once the workers run.
var startMarker = reconcile.Request{NamespacedName: types.NamespacedName{Namespace: "/envshard"}}

// Start takes the controller's queue, so that objects can be enqueued past the
// author's predicates.
func (g *Gate) Start(ctx context.Context, queue queue) error {
	queue = g.unwrapped(queue)
	g.run.Store(&run{ctx, queue})
	queue.Add(startMarker)
	if g.early {
		return nil
	}
	if g.Unmanaged {
		// Deferred, so that it cannot run beside attach.
		defer context.AfterFunc(ctx, func() {
			g.placer.detach(g)
			g.in.followers.remove(func(f *Follower) bool { return f.gate == g })
			g.in.gates.remove(func(other *Gate) bool { return other == g })
			g.in.describe()
		})
	}
	select {
	case <-g.in.begun:
	case <-ctx.Done():
		return nil
	}
	err := g.placer.attach(ctx, g)
	g.in.describe()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (g *Gate) String() string { return "envshard" }

func (g *Gate) stopped() bool {
	r := g.run.Load()
	return r != nil && r.ctx.Err() != nil
}

func (g *Gate) backlogged() bool {
	r := g.run.Load()
	return r == nil || r.queue.Len() > 0
}

// bind returns the context of a reconcile. It ends when the pass is revoked, or at the
// reconcile's timeout. It outlasts the manager's context, so that there can be a drain.
func (g *Gate) bind(ctx context.Context, pass *sharding.Pass) (_ context.Context, done func()) {
	bound := pass.Bind(ctx)
	deadline, hasTimeout := ctx.Deadline()
	switch {
	case g.Unmanaged:
		// An author who stops a controller expects its reconciles to be cancelled at once.
		bound, cancel := context.WithCancelCause(bound)
		stop := context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })
		return bound, func() { stop(); cancel(nil) }
	case hasTimeout:
		return context.WithDeadline(bound, deadline)
	default:
		return bound, func() {}
	}
}
