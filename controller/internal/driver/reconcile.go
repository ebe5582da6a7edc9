package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/trace"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/controller/internal/workmeter"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/sharding"
)

// panicGrace is for how long a reconcile that has panicked stays in the crash note.
// Nothing here can tell whether the panic will be recovered, or will end the process.
const panicGrace = time.Second

var errPanicked = errors.New("it panicked")

// reconciling is the context of one reconcile, and what a [call] and a [followerCall]
// have in common.
type reconciling struct {
	context.Context
	dispatcher *Dispatcher
	scope      *scope.Scope
	// since is a moment after the last owner's last write.
	since    feed.Mark
	triggers []telemetry.Trigger
	span     telemetry.Span
	metered  workmeter.Run
	// cleanupFailure is why a cleanup did not succeed. It may have returned no error.
	cleanupFailure error
	// One of these is what it is embedded in, and the other is nil.
	claimed   *call
	following *followerCall
}

type reconcilingKey struct{}

func (r *reconciling) Value(key any) any {
	switch key.(type) {
	case reconcilingKey:
		return r
	case scope.Key:
		return r.scope
	}
	return r.Context.Value(key)
}

// reconcilingFrom returns nil outside a reconcile.
func reconcilingFrom(ctx context.Context) *reconciling {
	r, _ := ctx.Value(reconcilingKey{}).(*reconciling)
	return r
}

// callFrom returns nil outside the reconcile of an object that has a claim.
func callFrom(ctx context.Context) *call {
	if r := reconcilingFrom(ctx); r != nil {
		return r.claimed
	}
	return nil
}

// under runs the author's code under a pass and a span, and ends both.
func (r *reconciling) under(
	ctx context.Context, pass *sharding.Pass, controller string, subject telemetry.Object, do func(context.Context) (reconcile.Result, error),
) (result reconcile.Result, err error) {
	in := r.dispatcher.in
	for latest := in.latestSince.Load(); latest < uint64(r.since) && !in.latestSince.CompareAndSwap(latest, uint64(r.since)); {
		latest = in.latestSince.Load()
	}
	r.begin(subject, r.dispatcher.workers.begin(in.Clock))
	defer func() {
		if r.count(pass, err, r.dispatcher.workers.end(in.Clock)); errors.Is(err, errPanicked) {
			time.AfterFunc(panicGrace, func() { pass.End(in.Clock()) })
		} else {
			pass.End(in.Clock())
		}
	}()
	if in.Reconciled != nil && subject.UID != "" {
		defer in.Reconciled(subject.UID)
	}
	bound, done := r.dispatcher.bind(ctx, pass)
	defer done()
	r.Context = bound
	ctx, r.span = in.Recorder.Reconcile(r, controller, subject)
	err = errPanicked
	defer func() { r.span.End(err) }()
	if result, err = r.tracked(in.Recorder.Triggered(ctx, r.triggers), pass, subject, do); err != nil {
		// The controller logs the error, with a logger from before there was a trace.
		if id := trace.SpanContextFromContext(ctx).TraceID(); id.IsValid() {
			err = fmt.Errorf("%w (traceID %s)", err, id)
		}
	}
	return result, err
}
