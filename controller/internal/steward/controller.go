package steward

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/controller/internal/scope"
)

// Hooks are the author's code. Either Kept or Reconcile is set; the rest are
// optional, and go with Reconcile.
type Hooks struct {
	// Kept is an ordinary reconciler, which reads its object for itself.
	Kept      reconcile.Reconciler
	Reconcile func(context.Context, client.Object) (reconcile.Result, error)
	Finalize  func(context.Context, client.Object) (reconcile.Result, error)
	Deleted   func(context.Context, client.Object) error
	Released  func(context.Context, client.Object)
}

// A Controller is the gate before one of the author's controllers.
type Controller struct {
	steward *Steward
	index   int
	hooks   Hooks
	queue   atomic.Pointer[workqueue.TypedRateLimitingInterface[reconcile.Request]]
	// started is closed when a worker runs, and so every source has synced.
	started chan struct{}
	start   func()
}

// NewController returns a gate for [Steward.Add].
func NewController(hooks Hooks) *Controller {
	c := &Controller{hooks: hooks, started: make(chan struct{})}
	c.start = sync.OnceFunc(func() { close(c.started) })
	return c
}

// Add puts a controller under the steward.
func (s *Steward) Add(c *Controller) {
	c.steward, c.index = s, len(s.controllers)
	s.controllers = append(s.controllers, c)
	s.finalized = s.finalized || c.hooks.Finalize != nil
}

// Source returns the source by which the steward enqueues objects, past the
// author's predicates.
func (c *Controller) Source() source.Source {
	return source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		c.queue.Store(&queue)
		// No object has an empty name. It comes back once the workers run.
		queue.Add(reconcile.Request{})
		return nil
	})
}

func (c *Controller) enqueue(key types.NamespacedName, unhurried bool) {
	queue, request := *c.queue.Load(), reconcile.Request{NamespacedName: key}
	if prioritized, ok := queue.(priorityqueue.PriorityQueue[reconcile.Request]); ok && unhurried {
		prioritized.AddWithOpts(priorityqueue.AddOpts{Priority: new(handler.LowPriority)}, request)
	} else {
		queue.Add(request)
	}
}

func (c *Controller) enqueueAfter(key types.NamespacedName, delay time.Duration) {
	(*c.queue.Load()).AddAfter(reconcile.Request{NamespacedName: key}, delay)
}

// concerned reports whether the controller has work on an object that we have.
// It needs the entry's lock.
func (c *Controller) concerned(e *entry) bool {
	switch t := e.tenancy; {
	case e.wanted[c.index]:
		return true
	case t.departed && len(c.steward.controllers) == 1:
		// Its request may still be queued. It wanted the object once, or there would be no claim.
		return true
	default:
		return c.hooks.Finalize != nil && t.owed && (t.departed || t.last.GetDeletionTimestamp() != nil)
	}
}

// Reconcile lets a request through if the instance has its object. It drops
// any other: the steward enqueues the object when it arrives.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	if request == (reconcile.Request{}) {
		c.start()
		return result, nil
	}
	s := c.steward
	if !s.Namespaced {
		request.Namespace = "" // A map function may have copied its source's.
	}
	call := c.admit(request.NamespacedName)
	if call == nil {
		return result, nil
	}
	defer func() { call.pass.End(s.Clock()) }()
	if s.Reconciled != nil {
		defer s.Reconciled(call.tenancy.uid)
	}

	// The pass decides when the reconcile is cancelled, but for its timeout.
	call.Context = call.pass.Bind(ctx)
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		call.Context, cancel = context.WithDeadline(call.Context, deadline)
		defer cancel()
	}
	ctx, call.span = s.Recorder.Reconcile(call, s.name, call.identify())
	defer func() { call.span.End(err) }()
	call.recoverChildren(ctx)
	switch {
	case call.departed:
		return call.dismiss(ctx)
	case c.hooks.Kept != nil:
		return c.hooks.Kept.Reconcile(ctx, request)
	default:
		return call.lifecycle(ctx)
	}
}

// admit returns nil if there must be no call for this name now.
func (c *Controller) admit(key types.NamespacedName) *call {
	s := c.steward
	e := s.lookup(key)
	if e != nil {
		e.mu.Lock()
		if e.wanted[c.index] && e.tenancy != nil {
			defer e.mu.Unlock()
			return c.begin(e)
		}
		e.mu.Unlock()
	}
	var admitted *call
	var news bool
	s.change(key, func(e *entry) {
		news = !e.wanted[c.index] || e.cached == nil
		if e.wanted[c.index] = true; e.tenancy != nil {
			admitted = c.begin(e)
		} else if news {
			e.rest = outcome{}
		}
	})
	if news && admitted == nil {
		s.enqueue(key, bulk)
	}
	return admitted
}

// begin needs the lock of an entry that has a tenancy.
func (c *Controller) begin(e *entry) *call {
	t := e.tenancy
	d := &t.duties[c.index]
	if d.dismissed {
		return nil
	}
	if !t.departed && (e.cached == nil || e.cached.GetUID() != t.uid) {
		t.skipped = true
		return nil
	}
	now := c.steward.Clock()
	pass := e.custody.Begin(now)
	if pass == nil {
		return nil
	}
	if d.scope == nil {
		d.scope = &scope.Scope{UID: t.uid, Enqueue: func() { c.enqueue(e.key, false) }}
	}
	lost := t.lost
	t.lost = nil
	return &call{
		controller: c, entry: e, tenancy: t, pass: pass, scope: d.scope,
		began: now, departed: t.departed, lost: lost, version: t.last.GetResourceVersion(),
	}
}

// release calls Released. It runs on the steward's worker, where
// controller-runtime is not there to catch a panic.
func (c *Controller) release(ctx context.Context, last client.Object) {
	if c.hooks.Released == nil {
		return
	}
	defer func() {
		if cause := recover(); cause != nil {
			log.FromContext(ctx).Error(fmt.Errorf("panic: %v", cause), "Released panicked")
		}
	}()
	c.hooks.Released(ctx, clone(last))
}
