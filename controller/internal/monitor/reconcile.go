package monitor

import (
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/controller/internal/health"
	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/controller/internal/workmeter"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/internal/unwell"
)

// A Reconcile is one that the monitor follows, from [Reconcile.Begin] to [Reconcile.End].
// It is a value, so that the caller can make it a part of something that it allocates anyway.
type Reconcile struct {
	controller *Controller
	run        workmeter.Run
}

func metered(o telemetry.Object) workmeter.Object {
	return workmeter.Object{APIVersion: o.APIVersion, Kind: o.Kind, Namespace: o.Namespace, Name: o.Name}
}

// Begin takes the chief trigger first. claimed says that the instance has a claim on the object.
func (r *Reconcile) Begin(c *Controller, object telemetry.Object, claimed bool, triggers []telemetry.Trigger) {
	r.controller, r.run.Workers, r.run.Uncounted = c, c.workers, c.workers == nil
	r.run.Task, r.run.UID = workmeter.Task{Object: metered(object), Controller: c.name, Claimed: claimed}, object.UID
	if len(triggers) > 0 {
		t := triggers[0]
		r.run.Trigger = format.Trigger{Reason: t.Reason, Inferred: t.Inferred}
		if t.Object.UID != object.UID {
			r.run.Trigger.Kind, r.run.Trigger.Namespace, r.run.Trigger.Name = t.Object.Kind, t.Object.Namespace, t.Object.Name
		}
	}
	c.monitor.meter.Begin(&r.run, c.monitor.deps.Clock().Monotonic)
}

// End counts the reconcile. cancelled says that the library has stopped it, so that its error
// is no failure. What the monitor remembers of a claimed object goes when the scope ends.
func (r *Reconcile) End(err error, cancelled bool, until *scope.Scope) {
	outcome := workmeter.Failed
	switch {
	case err == nil:
		outcome = workmeter.Succeeded
	case cancelled:
		outcome = workmeter.Cancelled
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		outcome = workmeter.Conflicted
	}
	meter, task := &r.controller.monitor.meter, r.run.Task
	if meter.End(&r.run, outcome, r.controller.monitor.deps.Clock().Monotonic) {
		until.OnEnd(func() { meter.Forget(task) })
	}
}

// Wrote counts a write that the reconcile has made.
func (r *Reconcile) Wrote(target telemetry.Object, conflict bool) {
	m := r.controller.monitor
	m.meter.Wrote(r.run.Object, metered(target), conflict, m.deps.Clock().Monotonic)
}

// AnyFailing reports whether any object fails or hangs. If none does, [Reconcile.Succeeded] has nothing to do.
func (r *Reconcile) AnyFailing() bool { return r.controller.monitor.unwell.Tracking() }

// Succeeded ends the object's streak of failures.
func (r *Reconcile) Succeeded() {
	task := health.Task{Controller: r.run.Controller, NamespacedName: types.NamespacedName{Namespace: r.run.Namespace, Name: r.run.Name}}
	r.controller.monitor.unwell.Succeeded(task, time.Now())
}

// A Failure is how a reconcile went wrong.
type Failure struct {
	Err error
	// Owned reports whether the instance still has the object. The monitor asks until it says no.
	Owned func() bool
	// Terminating says that the object is being deleted, and HookFailed that Finalize or Deleted was what failed.
	Terminating, HookFailed bool
	// Wait is the time until the next try, or zero if the queue's rate limiter decides that.
	Wait time.Duration
}

// Failed adds to the object's streak of failures.
func (r *Reconcile) Failed(failure Failure) {
	now := time.Now()
	f := health.FailureOf(unwellObject(&r.run), failure.Err, failure.Owned)
	if failure.Terminating {
		f.Reason, f.Certain = unwell.CleanupFailing, f.Certain || (failure.HookFailed && !apierrors.IsConflict(failure.Err))
	}
	if failure.Wait > 0 {
		f.NextTry = now.Add(failure.Wait)
	}
	r.controller.monitor.unwell.Failed(f, now)
}

// PanicError returns the error that stands for a recovered panic.
func PanicError[T any](cause T) error { return errors.New("it panicked: " + health.Text(cause)) }
