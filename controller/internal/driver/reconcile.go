package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/trace"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/authorview"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/monitor"
	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/telemetry"
)

// panicGrace is for how long a reconcile that has panicked stays in the crash note.
// Nothing here can tell whether the panic will be recovered, or will end the process.
const panicGrace = time.Second

var errPanicked = errors.New("it panicked")

// A reconcileContext is the context of one reconcile, and what a [call] and a [followerCall]
// have in common.
type reconcileContext struct {
	context.Context
	// outer is the call or followerCall that this is embedded in.
	outer      outerCall
	dispatcher *Dispatcher
	scope      *scope.Scope
	// since is a moment after the last owner's last write.
	since     feed.Mark
	triggers  []telemetry.Trigger
	span      telemetry.Span
	monitored monitor.Reconcile
	// cleanupFailure is why a cleanup did not succeed. The hook may have returned no error.
	cleanupFailure error
}

type outerCall interface {
	authorview.Reconcile
	// stillOwned returns a test of whether the object is still this controller's. It outlives the reconcile.
	stillOwned() func() bool
}

func (r *reconcileContext) Since() feed.Mark { return r.since }

func (r *reconcileContext) Span() telemetry.Span { return r.span }

type monitoredKey struct{}

func (r *reconcileContext) Value(key any) any {
	switch key.(type) {
	case authorview.ReconcileKey:
		return r.outer
	case monitoredKey:
		return &r.monitored
	case scope.Key:
		return r.scope
	}
	return r.Context.Value(key)
}

// CountWrite counts a write, if a reconcile made it.
func CountWrite(ctx context.Context, target telemetry.Object, conflict bool) {
	if monitored, ok := ctx.Value(monitoredKey{}).(*monitor.Reconcile); ok {
		monitored.Wrote(target, conflict)
	}
}

// runWithPermit runs the author's code under a permit and a span, and ends both.
func (r *reconcileContext) runWithPermit(
	ctx context.Context, permit *fence.WritePermit, controller string, subject telemetry.Object, do func(context.Context) (reconcile.Result, error),
) (result reconcile.Result, err error) {
	deps, reconciled := r.dispatcher.in.deps, r.dispatcher.in.reconciled
	deps.View.Begin(r.outer)
	_, claimed := r.outer.(*call)
	r.monitored.Begin(r.dispatcher.monitor, subject, claimed, r.triggers)
	defer func() {
		if r.monitored.End(err, err != nil && r.cancelled(permit, err), r.scope); errors.Is(err, errPanicked) {
			time.AfterFunc(panicGrace, func() { permit.End(deps.Clock()) })
		} else {
			permit.End(deps.Clock())
		}
	}()
	if reconciled != nil && subject.UID != "" {
		defer reconciled(subject.UID)
	}
	bound, done := r.dispatcher.bind(ctx, permit)
	defer done()
	r.Context = bound
	ctx, r.span = deps.Recorder.Reconcile(r, controller, subject)
	err = errPanicked
	defer func() { r.span.End(err) }()
	if result, err = r.runAndNoteHealth(deps.Recorder.Triggered(ctx, r.triggers), permit, do); err != nil {
		// The controller logs the error with a logger from before there was a trace, so the error names the trace.
		if id := trace.SpanContextFromContext(ctx).TraceID(); id.IsValid() {
			err = fmt.Errorf("%w (traceID %s)", err, id)
		}
	}
	return result, err
}

// runAndNoteHealth tells the monitor whether the author's code failed. A panic goes on its
// way with its stack intact, since a deferred function runs on top of that stack.
func (r *reconcileContext) runAndNoteHealth(
	ctx context.Context, permit *fence.WritePermit, do func(context.Context) (reconcile.Result, error),
) (result reconcile.Result, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			r.noteFailure(permit, monitor.PanicError(cause), 0)
			panic(cause)
		}
	}()
	switch result, err = do(ctx); {
	case r.cleanupFailure != nil && err == nil:
		r.noteFailure(permit, r.cleanupFailure, result.RequeueAfter)
	case err != nil:
		r.noteFailure(permit, err, 0)
	case r.monitored.AnyFailing() && permit.Err() == nil:
		r.monitored.Succeeded()
	}
	return result, err
}

func (r *reconcileContext) noteFailure(permit *fence.WritePermit, err error, wait time.Duration) {
	if r.cancelled(permit, err) {
		return
	}
	c, claimed := r.outer.(*call)
	r.monitored.Failed(monitor.Failure{
		Err: err, Owned: r.outer.stillOwned(), Wait: wait,
		Terminating: claimed && (c.Deleted || c.Copy.GetDeletionTimestamp() != nil), HookFailed: r.cleanupFailure != nil,
	})
}

// cancelled reports whether the library has stopped the reconcile. Its error then says nothing about the object.
func (r *reconcileContext) cancelled(permit *fence.WritePermit, err error) bool {
	return permit.Err() != nil || r.dispatcher.stopped() || errors.Is(err, telemetry.ErrFenced)
}
