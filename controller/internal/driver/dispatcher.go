package driver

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

// A Dispatcher stands between one controller and the author's code. It is that
// controller's reconciler, and one of its sources.
type Dispatcher struct {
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
	// inner is the queue that [Dispatcher.WrapQueue] took, or nil. It is set before any source starts.
	inner queue
	// mu guards admitted, which has the requests on their way from the queue to Reconcile.
	mu       sync.Mutex
	admitted map[reconcile.Request]admission
}

// A placer decides which of a controller's requests are this instance's.
type placer interface {
	attach(context.Context, *Dispatcher) error
	detach(*Dispatcher)
	// ready is set once requests can be decided.
	ready() *latch
	// admit returns nil for a request that is not this instance's now.
	admit(context.Context, *Dispatcher, types.NamespacedName, []telemetry.Trigger) admission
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

// NewDispatcher returns a dispatcher for [Instance.Add].
func (in *Instance) NewDispatcher(hooks Hooks) *Dispatcher {
	return &Dispatcher{Hooks: hooks, in: in, started: latch{done: make(chan struct{})}, admitted: map[reconcile.Request]admission{}}
}

// startMarker is a request that no handler makes. It comes back once the workers run.
var startMarker = reconcile.Request{NamespacedName: types.NamespacedName{Namespace: "/envshard"}}

// Start takes the controller's queue, so that objects can be enqueued past the
// author's predicates.
func (disp *Dispatcher) Start(ctx context.Context, queue queue) error {
	queue = disp.unwrapped(queue)
	disp.run.Store(&run{ctx, queue})
	queue.Add(startMarker)
	if disp.early {
		return nil
	}
	if disp.Unmanaged {
		// Deferred, so that it cannot run beside attach.
		defer context.AfterFunc(ctx, func() {
			disp.placer.detach(disp)
			disp.in.followers.remove(func(f *Follower) bool { return f.dispatcher == disp })
			disp.in.dispatchers.remove(func(other *Dispatcher) bool { return other == disp })
			disp.in.describe()
		})
	}
	select {
	case <-disp.in.begun:
	case <-ctx.Done():
		return nil
	}
	err := disp.placer.attach(ctx, disp)
	disp.in.describe()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (disp *Dispatcher) String() string { return "envshard" }

func (disp *Dispatcher) stopped() bool {
	r := disp.run.Load()
	return r != nil && r.ctx.Err() != nil
}

func (disp *Dispatcher) backlogged() bool {
	r := disp.run.Load()
	return r == nil || r.queue.Len() > 0
}

// bind returns the context of a reconcile. It ends when the pass is revoked, or at the
// reconcile's timeout. It outlasts the manager's context, so that there can be a drain.
func (disp *Dispatcher) bind(ctx context.Context, pass *sharding.Pass) (_ context.Context, done func()) {
	bound := pass.Bind(ctx)
	deadline, hasTimeout := ctx.Deadline()
	switch {
	case disp.Unmanaged:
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
