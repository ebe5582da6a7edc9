package driver

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/authorview"
	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/controller/internal/trigger"
	"envshard.dev/envshard/internal/telemetry"
)

// A call is one run of one of the author's hooks, for an object that has a claim.
type call struct {
	reconcileContext
	engine.Call
	host
	held *held
	// queued is the request as it was made. See [kinds.Kind.KeyFor].
	queued types.NamespacedName
}

var _ authorview.Claimed = (*call)(nil)

func (d *Driver) ready() *concurrent.Latch { return d.opened }

// admit returns a call of the hook that the object's machine names, if it names one.
func (d *Driver) admit(ctx context.Context, disp *Dispatcher, queued types.NamespacedName, triggers []telemetry.Trigger) admission {
	h := host{driver: d, key: d.KeyFor(queued)}
	known := d.existingScope(h.key, disp.index)
	request := namespacedRequest{disp.index, queued}
	d.setUnserved(h.key, request, true)
	job := h.step(engine.Requested{Controller: disp.index})
	granted, ok := job.effect.(engine.Call)
	if !ok {
		if job.held != nil {
			d.Reporter.LogFor(d.Kind, h.key).V(1).Info("Putting a reconcile off, since the object's ownership is changing", "controller", disp.name)
		}
		if known != nil {
			// If the object stays here, its machine enqueues it again, and the reconcile must still show these triggers.
			disp.triggers.PutBack(queued, triggers, known.OnEnd)
		}
		return d.admitObjectless(ctx, disp, queued, triggers)
	}
	d.setUnserved(h.key, request, false)
	first := triggers[0]
	if job.scope != known {
		first = telemetry.Trigger{Reason: trigger.Acquired} // It is the controller's first call since the object came.
	} else if last, ok := granted.Copy.(client.Object); ok && granted.Deleted && first.Reason == trigger.Resumed {
		first = trigger.Removed(d.GVK, last, true) // A predicate has rejected the event.
	}
	if first.Reason != triggers[0].Reason {
		triggers = slices.Insert(slices.DeleteFunc(triggers, func(t telemetry.Trigger) bool { return t.Reason == trigger.Resumed }), 0, first)
	}
	c := &call{Call: granted, host: h, held: job.held, queued: queued}
	c.reconcileContext = reconcileContext{dispatcher: disp, scope: job.scope, since: job.held.since, triggers: triggers, outer: c}
	return c
}

// existingScope returns nil unless the controller has been called since the object came.
func (d *Driver) existingScope(key types.NamespacedName, controller int) *scope.Scope {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e := d.entries[key]; e != nil && e.held != nil && controller < len(e.held.scopes) {
		return e.held.scopes[controller]
	}
	return nil
}

func (c *call) run(ctx context.Context) (_ reconcile.Result, err error) {
	d := c.driver
	c.held.progress.begin(c.Copy)
	err = errPanicked
	defer func() { c.held.progress.end(c.dispatcher.index, err) }()
	return c.runWithPermit(ctx, c.Permit, d.name, d.Identify(c.Copy), func(ctx context.Context) (reconcile.Result, error) {
		if given, ok := c.Copy.(client.Object); ok && c.dispatcher.hooks.Ordinary == nil {
			c.span.Read(d.Marks.Hidden(given))
		}
		c.recoverChildren(ctx)
		if c.Hook == engine.ReconcileHook {
			return c.invoke(ctx)
		}
		return c.cleanUp(ctx)
	})
}

func (c *call) invoke(ctx context.Context) (reconcile.Result, error) {
	switch {
	case c.Hook == engine.NoHook:
		return reconcile.Result{}, nil
	case c.dispatcher.hooks.Ordinary != nil && c.Hook == engine.ReconcileHook:
		return c.dispatcher.hooks.Ordinary.Reconcile(ctx, reconcile.Request{NamespacedName: c.queued})
	case c.dispatcher.hooks.Ordinary != nil:
		return c.dispatcher.hooks.Ordinary.Reconcile(ctx, reconcile.Request{NamespacedName: c.key})
	case c.Hook == engine.FinalizeHook:
		return c.dispatcher.hooks.Finalize(ctx, c.driver.forAuthor(c.Copy))
	case c.Hook == engine.DeletedHook:
		return reconcile.Result{}, c.dispatcher.hooks.Deleted(ctx, c.driver.forAuthor(c.Copy))
	default:
		return c.dispatcher.hooks.Reconcile(ctx, c.driver.forAuthor(c.Copy))
	}
}

// Own implements [authorview.Claimed].
func (c *call) Own() authorview.Own {
	return authorview.Own{Kind: c.driver.Claimed, Key: c.key, Copy: c.Copy, Deleted: c.Deleted}
}

// CheckClaim implements [authorview.Claimed].
func (c *call) CheckClaim(object metav1.Object) error {
	err := c.Check(object, &c.driver.Config.Profile.Keys)
	if err != nil {
		c.step(engine.ReadRefused{Controller: c.Controller})
	}
	return err
}

func (c *call) stillOwned() func() bool {
	permit, disp := c.Permit, c.dispatcher
	return func() bool { return permit.Err() == nil && !disp.stopped() }
}

// forAuthor returns a copy of one of the kind's objects for a hook.
func (d *Driver) forAuthor(object metav1.Object) client.Object {
	original, _ := object.(client.Object)
	return d.CopyOf(d.Marks.Hidden(original))
}

// callReleased has a goroutine to itself, where controller-runtime is not there
// to catch a panic.
func (d *Driver) callReleased(key types.NamespacedName, effect engine.CallReleased, dispatchers []*Dispatcher) {
	log := d.Reporter.LogFor(d.Kind, key)
	ctx, cancel := context.WithTimeout(logr.NewContext(d.tasks.ctx, log), d.Config.DrainTimeout)
	defer cancel()
	for i := range effect.Controllers.Each() {
		func() {
			defer func() {
				if cause := recover(); cause != nil {
					log.Error(fmt.Errorf("panic: %v", cause), "Released panicked")
				}
			}()
			dispatchers[i].hooks.Released(ctx, d.forAuthor(effect.Last))
		}()
	}
	d.notify(key, engine.ReleasedReturned{CallReleased: effect})
}
