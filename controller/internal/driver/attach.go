package driver

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/controller/internal/scope"
)

// This file starts and stops the controllers of a kind that is claimed. The driver
// outlives them, because its accesses may still be waiting for a write to land.

// reserve gives a controller its number. late says that the kind's other
// controllers may be at work already.
func (d *Driver) reserve(disp *Dispatcher, late bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	finalizes := disp.hooks.Finalize != nil
	// If a controller has stopped, the new one takes its number, and with that the cleanups that it owed.
	disp.index = slices.IndexFunc(d.reserved, func(old *Dispatcher) bool { return old.stopped() && (old.hooks.Finalize != nil) == finalizes })
	switch {
	case disp.index >= 0:
		d.reserved[disp.index] = disp
	case finalizes && late:
		return fmt.Errorf("a controller with Finalize cannot join those of %s once they have begun, since they would let objects go without its cleanup: add it first", d.GVK.GroupKind())
	case len(d.reserved) == engine.MaxControllers:
		return fmt.Errorf("%s has more than %d controllers: merge some", d.GVK.GroupKind(), engine.MaxControllers)
	default:
		disp.index, d.reserved, d.dispatchers = len(d.reserved), append(d.reserved, disp), append(d.dispatchers, nil)
	}
	if finalizes {
		d.rules.Finalizers |= engine.Only(disp.index)
	}
	return nil
}

// attach makes a controller one of those that objects are enqueued in. It returns
// once the driver has seen every object.
func (d *Driver) attach(ctx context.Context, disp *Dispatcher) error {
	d.attaching.Lock()
	defer d.attaching.Unlock()
	if d.queue == nil {
		if err := d.start(ctx); err != nil {
			return err
		}
	}
	d.stop(disp.index)
	h := disp.hooks
	d.mu.Lock()
	d.dispatchers[disp.index] = disp
	d.rules.Start(disp.index, engine.Hooks{Ordinary: h.Ordinary != nil, Finalize: h.Finalize != nil, Deleted: h.Deleted != nil, Released: h.Released != nil})
	d.mu.Unlock()
	d.notifyAll(engine.ControllersChanged{Started: engine.Only(disp.index)})
	if d.unwatch != nil {
		return nil
	}
	if err := d.watch(ctx); err != nil {
		d.stop(disp.index) // The next controller must not count on these listeners.
		return err
	}
	concurrent.Signal(d.reviews)
	concurrent.Signal(d.sweeps)
	return nil
}

// start does what the kind needs once. The work goes on for the instance's life.
func (d *Driver) start(ctx context.Context) error {
	if err := d.Store.Await(ctx, append([]*kinds.Kind{d.Kind}, d.Children...)...); err != nil {
		return err
	}
	if d.Namespaced() {
		if err := d.routes.start(); err != nil {
			return err
		}
	}
	if err := d.probe(ctx); err != nil {
		return fmt.Errorf(`cannot list %s: %w. Run "envshard rbac" to print the Role this needs`, d.GVK.GroupKind(), err)
	}
	d.mu.Lock()
	d.rules.Filtered, d.queue = d.Filter().Selective(), priorityqueue.New[types.NamespacedName]("")
	d.mu.Unlock()
	context.AfterFunc(d.tasks.ctx, d.queue.ShutDown)
	d.tasks.group.Go(func() { d.runWorkers(d.tasks.ctx) })
	d.tasks.repeat(d.reviews, 0, d.review)
	d.tasks.repeat(d.catchUps, 0, d.catchUp)
	if d.Filter().Selective() {
		d.tasks.repeat(d.sweeps, sweepEvery, d.sweep)
	}
	return nil
}

func (d *Driver) detach(disp *Dispatcher) {
	d.attaching.Lock()
	defer d.attaching.Unlock()
	d.mu.Lock()
	attached := d.dispatchers[disp.index] == disp
	d.mu.Unlock()
	if attached {
		d.stop(disp.index)
	}
}

// stop ends the work of the controller that runs under a number, if one does. The caller holds d.attaching.
func (d *Driver) stop(controller int) {
	d.mu.Lock()
	if d.dispatchers[controller] == nil {
		d.mu.Unlock()
		return
	}
	d.dispatchers[controller] = nil
	d.rules.Stop(controller)
	var scopes []*scope.Scope
	for _, e := range d.entries {
		if h := e.held; h != nil && controller < len(h.scopes) && h.scopes[controller] != nil {
			scopes, h.scopes[controller] = append(scopes, h.scopes[controller]), nil
		}
	}
	d.mu.Unlock()
	for _, s := range scopes {
		s.End()
	}
	if !d.running() {
		for _, unwatch := range d.unwatch {
			unwatch()
		}
		d.unwatch = nil
	}
	d.notifyAll(engine.ControllersChanged{})
}

// running reports whether the kind has a controller that runs.
func (d *Driver) running() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rules.All != 0
}
