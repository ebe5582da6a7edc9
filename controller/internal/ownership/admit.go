package ownership

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/trigger"
	"envshard.dev/envshard/internal/telemetry"
)

// This file takes a request from a controller's queue to the author's code.

type queue = trigger.Queue

// An admission is a reconcile that has its pass. It must be run, which ends the pass.
type admission interface {
	run(context.Context) (reconcile.Result, error)
}

// WrapQueue stands in front of the controller's queue, to see why requests are added.
//
// direct says that the controller calls the gate for every request, with no reconciler
// of the author's in between. Each is then decided as it leaves the queue, so that the
// controller's metrics never count one that is another instance's.
func (g *Gate) WrapQueue(inner queue, direct bool) queue {
	g.inner = inner
	if !direct {
		return g.triggers.Wrap(inner, nil)
	}
	return g.triggers.Wrap(inner, func(request reconcile.Request) bool {
		r := g.run.Load()
		if r == nil {
			return true // The author has started the controller too early.
		}
		if ready, _ := g.await(r.ctx, request); !ready {
			return false
		}
		admitted := g.admit(r.ctx, request.NamespacedName)
		if admitted != nil {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.admitted[request] = admitted
		}
		return admitted != nil
	})
}

// Reconcile runs the author's code, if the request is this instance's.
func (g *Gate) Reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	g.mu.Lock()
	admitted := g.admitted[request]
	delete(g.admitted, request)
	g.mu.Unlock()
	if admitted == nil {
		switch ready, waited := g.await(ctx, request); {
		case waited && !g.stopped():
			// The reconcile's timeout may be used up, so begin another.
			g.add(request.NamespacedName, 0, engine.Changed)
		case ready && !waited:
			admitted = g.admit(ctx, request.NamespacedName)
		}
	}
	if admitted == nil {
		return reconcile.Result{}, nil
	}
	err = errPanicked
	defer func() {
		requeues := err != nil || result.RequeueAfter > 0 || result.Requeue //nolint:staticcheck // The controller still honours it.
		if g.inner != nil && requeues && !errors.Is(err, reconcile.TerminalError(nil)) {
			g.triggers.Requeueing(request.NamespacedName)
		}
	}()
	return admitted.run(ctx)
}

// await waits until a request can be decided, or ctx ends. Both results are false for
// a request that is to be dropped.
func (g *Gate) await(ctx context.Context, request reconcile.Request) (ready, waited bool) {
	if g.started.set(); request == startMarker {
		return false, false
	}
	latch := g.placer.ready()
	if latch.isSet() {
		return true, false
	}
	select {
	case <-latch.done:
		return true, true
	case <-ctx.Done():
		return false, true
	case <-g.in.ended:
		return false, false
	}
}

func (g *Gate) admit(ctx context.Context, key types.NamespacedName) admission {
	triggers := g.triggers.Take(key)
	admitted := g.placer.admit(ctx, g, key, triggers)
	if admitted == nil {
		g.forward(key, triggers)
	}
	return admitted
}

// enqueue is for the requests of an object's machine, which gives no reason. One that
// is to wait is for the next try at a cleanup.
func (g *Gate) enqueue(key types.NamespacedName, after time.Duration, priority engine.Priority) {
	if after > 0 {
		g.retry(key, after)
	} else {
		g.request(key, telemetry.Trigger{Reason: trigger.Resumed}, priority)
	}
}

func (g *Gate) retry(key types.NamespacedName, after time.Duration) {
	g.triggers.NoteLater(key, trigger.Retry, after)
	g.add(key, after, engine.Changed)
}

func (g *Gate) request(key types.NamespacedName, why telemetry.Trigger, priority engine.Priority) {
	if g.run.Load() != nil {
		g.triggers.Note(key, why)
		g.add(key, 0, priority)
	}
}

// enqueuer returns a scope's Enqueue, which only the informer pool calls.
func (g *Gate) enqueuer(key types.NamespacedName) func() {
	return func() { g.request(key, telemetry.Trigger{Reason: trigger.Pooled}, engine.Changed) }
}

// add does nothing before the controller has started. That loses nothing, because
// its sources are about to ask for every object.
func (g *Gate) add(key types.NamespacedName, after time.Duration, priority engine.Priority) {
	r, request := g.run.Load(), reconcile.Request{NamespacedName: key}
	if r == nil {
		return
	}
	if prioritized, ok := r.queue.(priorityqueue.PriorityQueue[reconcile.Request]); ok && priority == engine.Bulk {
		prioritized.AddWithOpts(priorityqueue.AddOpts{Priority: new(handler.LowPriority)}, request)
	} else {
		r.queue.AddAfter(request, after)
	}
}

// unwrapped takes the queue that the controller gives its sources, and returns one
// that notes no trigger.
func (g *Gate) unwrapped(given queue) queue {
	if g.inner != nil {
		return g.inner
	}
	return given
}
