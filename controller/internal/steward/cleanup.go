package steward

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/observability"
	"envshard.dev/envshard/sharding"
)

// lifecycle calls Reconcile or Finalize, as the object's state asks.
func (c *call) lifecycle(ctx context.Context) (reconcile.Result, error) {
	s, hooks := c.controller.steward, &c.controller.hooks
	object := s.empty()
	if err := s.Reader().Get(ctx, c.entry.key, object); err != nil {
		// If it is gone, the steward is about to call for its cleanup.
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if object.GetDeletionTimestamp() == nil || hooks.Finalize == nil {
		return hooks.Reconcile(ctx, object)
	}
	if !c.owesFinalize() && (!s.protected(object) || c.freed()) {
		return reconcile.Result{}, nil
	}
	ctx, span := s.begin(ctx, observability.Finalize, object, "it is terminating", "", "")
	result, err := c.finalize(ctx, object)
	if err == nil && result.IsZero() {
		result, err = c.free(ctx, object)
	}
	span.End(err)
	return result, err
}

// duty runs change on the controller's duty, under the entry's lock, and
// returns the result.
func (c *call) duty(change func(*duty)) duty {
	c.entry.mu.Lock()
	defer c.entry.mu.Unlock()
	d := &c.tenancy.duties[c.controller.index]
	change(d)
	return *d
}

// owesFinalize reports whether Finalize has yet to succeed. One that the last
// owner completed, or that was never needed, is not owed.
func (c *call) owesFinalize() bool {
	c.entry.mu.Lock()
	defer c.entry.mu.Unlock()
	return c.controller.owesFinalize(c.tenancy)
}

// freed reports whether our finalizer is off, which the cache may have yet to show.
func (c *call) freed() bool {
	c.entry.mu.Lock()
	defer c.entry.mu.Unlock()
	return c.tenancy.freed
}

func (c *Controller) owesFinalize(t *tenancy) bool {
	return c.hooks.Finalize != nil && t.owed && !t.duties[c.index].finalized
}

func (c *call) finalize(ctx context.Context, object client.Object) (reconcile.Result, error) {
	if !c.owesFinalize() {
		return reconcile.Result{}, nil
	}
	result, err := c.controller.hooks.Finalize(ctx, clone(object))
	if !c.over(object, result, err) {
		return result, err
	}
	c.duty(func(d *duty) { d.finalized = true })
	if c.controller.hooks.Deleted == nil {
		c.scope.End()
	}
	return reconcile.Result{}, nil
}

// over reports whether a cleanup has succeeded, or is to be given up.
func (c *call) over(object client.Object, result reconcile.Result, err error) bool {
	s := c.controller.steward
	succeeded := err == nil && result.IsZero()
	if !succeeded && (c.pass.Err() != nil || errors.Is(err, errUnclaimed)) {
		return false // We cancelled it, or refused its read.
	}
	now := s.Clock()
	d := c.duty(func(d *duty) {
		if !d.failing {
			d.failingSince = now
		}
		d.failing = !succeeded
	})
	// The last try begins after the limit, so the author's code can tell that it is the last.
	lastTry := s.GiveUpAfter > 0 && c.began.AtLeast(d.failingSince) >= s.GiveUpAfter
	switch {
	case succeeded:
		return true
	case errors.Is(err, reconcile.TerminalError(nil)), lastTry:
		c.duty(func(d *duty) { d.failing = false })
		s.tellGaveUp(object, err)
		return true
	case s.GiveUpAfter > 0:
		// The queue's backoff would overshoot the limit by minutes.
		c.controller.enqueueAfter(c.entry.key, s.GiveUpAfter-now.AtLeast(d.failingSince))
	}
	return false
}

// free takes our finalizer off, once every controller has finalized.
func (c *call) free(ctx context.Context, object client.Object) (reconcile.Result, error) {
	s, t := c.controller.steward, c.tenancy
	c.entry.mu.Lock()
	ready := !t.freed && !slices.ContainsFunc(s.controllers, func(other *Controller) bool { return other.owesFinalize(t) })
	t.freed = t.freed || ready
	c.entry.mu.Unlock()
	if !ready {
		return reconcile.Result{}, nil
	}
	err := c.removeFinalizer(ctx, object)
	if err != nil {
		c.entry.mu.Lock()
		t.freed = false
		c.entry.mu.Unlock()
	}
	return reconcile.Result{}, err
}

func (c *call) removeFinalizer(ctx context.Context, object client.Object) (err error) {
	s := c.controller.steward
	keys := &s.Config.Profile.Keys
	// Only a change to the list of finalizers can outrun the patch.
	for range maxSteps {
		if object == nil || object.GetUID() != c.tenancy.uid || !s.protected(object) {
			return nil
		}
		if !s.claimed(object) {
			return errors.New("cannot remove the finalizer: the object's claim is no longer ours")
		}
		err = s.patchInto(ctx, object, sharding.FinalizePatch(sharding.Object{Meta: object, Keys: keys}))
		if err == nil || apierrors.IsNotFound(err) {
			return nil
		}
		if !outrun(err) {
			break
		}
		var readErr error
		if object, readErr = s.read(ctx, c.entry.key); readErr != nil {
			return readErr
		}
	}
	return fmt.Errorf("cannot remove the finalizer: %w", err)
}

// dismiss makes the controller's last calls for an object that is gone. Until
// they have succeeded, a new object of its name waits.
func (c *call) dismiss(ctx context.Context) (result reconcile.Result, err error) {
	s, hooks := c.controller.steward, &c.controller.hooks
	c.entry.mu.Lock()
	last, replaced := c.tenancy.last, c.entry.cached != nil && c.entry.cached.GetUID() != c.tenancy.uid
	c.entry.mu.Unlock()

	if c.owesFinalize() {
		ctx, span := s.begin(ctx, observability.Finalize, last, "it was deleted while it had no finalizer", "", "")
		result, err = c.finalize(ctx, last)
		if span.End(err); err != nil || !result.IsZero() {
			return result, err
		}
	}
	switch {
	case hooks.Kept != nil:
		result, err = hooks.Kept.Reconcile(ctx, reconcile.Request{NamespacedName: c.entry.key})
		// One that fails on NotFound would keep the new object waiting for ever.
		if apierrors.IsNotFound(err) || replaced {
			err = nil
		}
		// Some reconcilers always ask to be requeued, which must not pin the name.
		result = reconcile.Result{}
	case hooks.Deleted != nil:
		err = hooks.Deleted(ctx, clone(last))
	}
	if !c.over(last, result, err) {
		return result, err
	}
	c.duty(func(d *duty) { d.dismissed = true })
	s.enqueue(c.entry.key, held)
	return reconcile.Result{}, nil
}
