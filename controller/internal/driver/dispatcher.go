package driver

import (
	"context"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/authorview"
	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/monitor"
	"envshard.dev/envshard/controller/internal/spec"
	"envshard.dev/envshard/controller/internal/trigger"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/telemetry"
)

// A Dispatcher stands between one controller and the author's code. It is that
// controller's reconciler, and one of its sources.
type Dispatcher struct {
	in    *Instance
	hooks spec.Hooks

	// name, unmanaged and monitor are set by [Dispatcher.SetController].
	name string
	// unmanaged says that the author starts and stops the controller.
	unmanaged bool
	monitor   *monitor.Controller

	// atStart says that the manager starts the controller, and the instance waits for it.
	atStart bool
	// placer is the kind's driver, in which the controller has the number index, or else the controller's follower.
	placer placer
	index  int
	// objectless has the keys of a claimed kind that name no object. Only a plain reconciler is called for them.
	objectless *Follower
	// hasLocalSource says that some source may be fed in one instance alone.
	hasLocalSource atomic.Bool
	// run is nil until the controller starts.
	run atomic.Pointer[run]
	// started is set when a worker runs, and so every source has synced.
	started *concurrent.Latch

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
	ready() *concurrent.Latch
	// admit returns nil for a request that is not this instance's now.
	admit(context.Context, *Dispatcher, types.NamespacedName, []telemetry.Trigger) admission
	placement() format.Controller
	// callsEachNewOwner reports whether the controller is sure to reconcile whatever comes to an instance.
	callsEachNewOwner() bool
	enqueueAll()
}

// A run is what a controller has once it is started.
type run struct {
	ctx   context.Context
	queue queue
}

// NewDispatcher returns a dispatcher for [Instance.Add].
func (in *Instance) NewDispatcher(hooks spec.Hooks) *Dispatcher {
	return &Dispatcher{in: in, hooks: hooks, started: concurrent.NewLatch(), admitted: map[reconcile.Request]admission{}}
}

// SetController must come before [Instance.Add]. The controller is built from its dispatcher,
// so none of this is known when the dispatcher is made.
func (disp *Dispatcher) SetController(name string, workers int, unmanaged bool) {
	disp.name, disp.unmanaged, disp.monitor = name, unmanaged, disp.in.deps.Monitor.NewController(name, workers)
}

// WrapLimiter is [monitor.Controller.WrapLimiter].
func (disp *Dispatcher) WrapLimiter(inner workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimiter[reconcile.Request] {
	return disp.monitor.WrapLimiter(inner)
}

// InController returns the context that the controller is to be started with.
func (disp *Dispatcher) InController(ctx context.Context) context.Context {
	return authorview.InController(ctx, &disp.triggers)
}

// startMarker is a request that no handler makes. A controller does not say when its workers have
// started, so the dispatcher enqueues this one and waits for a worker to take it.
var startMarker = reconcile.Request{NamespacedName: types.NamespacedName{Namespace: "/envshard"}}

// Start takes the controller's queue, so that objects can be enqueued past the
// author's predicates.
func (disp *Dispatcher) Start(ctx context.Context, queue queue) error {
	queue = disp.unwrapped(queue)
	disp.run.Store(&run{ctx, queue})
	queue.Add(startMarker)
	if disp.atStart {
		return nil
	}
	if disp.unmanaged {
		// Deferred, so that it cannot run beside attach.
		defer context.AfterFunc(ctx, func() { disp.in.remove(disp) })
	}
	select {
	case <-disp.in.tasks.started.Done():
	case <-ctx.Done():
		return nil
	}
	err := disp.placer.attach(ctx, disp)
	disp.in.placementChanged()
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

// bind returns the context of a reconcile. It ends when the permit is revoked, or at the
// reconcile's timeout. It outlasts the manager's context, so that there can be a drain.
func (disp *Dispatcher) bind(ctx context.Context, permit *fence.WritePermit) (_ context.Context, done func()) {
	bound := permit.Bind(ctx)
	deadline, hasTimeout := ctx.Deadline()
	switch {
	case disp.unmanaged:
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
