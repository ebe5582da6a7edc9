package driver

import (
	"context"
	"errors"
	"slices"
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

// An admission is a reconcile that has its permit. It must be run, which ends the permit.
type admission interface {
	run(context.Context) (reconcile.Result, error)
}

// WrapQueue stands in front of the controller's queue, to see why requests are added.
//
// direct says that the controller calls the dispatcher for every request, with no reconciler
// of the author's in between. Each is then decided as it leaves the queue, so that the
// controller's metrics never count one that is another instance's.
func (disp *Dispatcher) WrapQueue(inner queue, direct bool) queue {
	disp.inner = inner
	if !direct {
		return disp.triggers.Wrap(inner, nil)
	}
	return disp.triggers.Wrap(inner, func(request reconcile.Request) bool {
		r := disp.run.Load()
		if r == nil {
			return true // The author has started the controller too early.
		}
		if ready, _ := disp.await(r.ctx, request); !ready {
			return false
		}
		admitted := disp.admit(r.ctx, request.NamespacedName)
		if admitted != nil {
			disp.mu.Lock()
			defer disp.mu.Unlock()
			disp.admitted[request] = admitted
		}
		return admitted != nil
	})
}

// Reconcile runs the author's code, if the request is this instance's.
func (disp *Dispatcher) Reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	disp.mu.Lock()
	admitted := disp.admitted[request]
	delete(disp.admitted, request)
	disp.mu.Unlock()
	if admitted == nil {
		switch ready, waited := disp.await(ctx, request); {
		case waited && !disp.stopped():
			// The wait may have used up this reconcile's timeout, so enqueue the request again.
			disp.add(request.NamespacedName, 0, engine.Changed)
		case ready && !waited:
			admitted = disp.admit(ctx, request.NamespacedName)
		}
	}
	if admitted == nil {
		return reconcile.Result{}, nil
	}
	err = errPanicked
	defer func() {
		requeues := err != nil || result.RequeueAfter > 0 || result.Requeue //nolint:staticcheck // The controller still honours it.
		if disp.inner != nil && requeues && !errors.Is(err, reconcile.TerminalError(nil)) {
			disp.triggers.Requeueing(request.NamespacedName)
		}
	}()
	return admitted.run(ctx)
}

// await waits until a request can be decided, or ctx ends. Both results are false for
// a request that is to be dropped.
func (disp *Dispatcher) await(ctx context.Context, request reconcile.Request) (ready, waited bool) {
	if disp.started.Set(); request == startMarker {
		return false, false
	}
	latch := disp.placer.ready()
	if latch.IsSet() {
		return true, false
	}
	select {
	case <-latch.Done():
		return true, true
	case <-ctx.Done():
		return false, true
	case <-disp.in.ended:
		return false, false
	}
}

func (disp *Dispatcher) admit(ctx context.Context, key types.NamespacedName) admission {
	triggers, hadTimer := disp.triggers.Take(key)
	admitted := disp.placer.admit(ctx, disp, key, triggers)
	if admitted == nil {
		// The event with which an object leaves a partitioned cache can come before its timer is due.
		if hadTimer {
			triggers = append(slices.Clip(triggers), telemetry.Trigger{Reason: trigger.Timer})
		}
		disp.forward(key, triggers)
	}
	return admitted
}

// enqueue is for the requests of an object's machine, which names no trigger. The machine
// asks for a delay only before the next try at a cleanup.
func (disp *Dispatcher) enqueue(key types.NamespacedName, after time.Duration, priority engine.Priority) {
	switch {
	case after > 0:
		disp.requestLater(key, trigger.Retry, after)
	case priority == engine.Bulk && !disp.placer.ready().IsSet() && disp.triggers.Has(key):
		// A source's request is still in the queue, since none has been served yet. At a start, this spares one for every object.
	default:
		disp.request(key, telemetry.Trigger{Reason: trigger.Resumed}, priority)
	}
}

func (disp *Dispatcher) requestLater(key types.NamespacedName, reason string, after time.Duration) {
	disp.triggers.NoteLater(key, reason, after)
	disp.add(key, after, engine.Changed)
}

func (disp *Dispatcher) request(key types.NamespacedName, why telemetry.Trigger, priority engine.Priority) {
	if disp.run.Load() != nil {
		disp.triggers.Note(key, why)
		disp.add(key, 0, priority)
	}
}

// enqueuer returns a scope's Enqueue, which only the informer pool calls.
func (disp *Dispatcher) enqueuer(key types.NamespacedName) func() {
	return func() { disp.request(key, telemetry.Trigger{Reason: trigger.Pooled}, engine.Changed) }
}

// add does nothing before the controller has started. That loses nothing, because
// its sources are about to ask for every object.
func (disp *Dispatcher) add(key types.NamespacedName, after time.Duration, priority engine.Priority) {
	r, request := disp.run.Load(), reconcile.Request{NamespacedName: key}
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
func (disp *Dispatcher) unwrapped(given queue) queue {
	if disp.inner != nil {
		return disp.inner
	}
	return given
}
