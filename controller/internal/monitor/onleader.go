package monitor

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/internal/telemetry"
)

// An OnLeader stands in front of the reconciler of a controller that is not sharded. It
// honours the pauses of namespaces and of the operator, and follows the requests' health.
// The kind that its requests name is unknown, so they are reported as bare keys.
type OnLeader struct {
	*Controller
	inner reconcile.Reconciler
}

// NewOnLeader takes the controller's name and its reconciler.
func (m *Monitor) NewOnLeader(name string, inner reconcile.Reconciler) *OnLeader {
	return &OnLeader{&Controller{monitor: m, name: name}, inner}
}

// Reconcile leaves a request that is paused in the controller's queue.
func (o *OnLeader) Reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	if o.monitor.deps.Member.View().Paused(request.Namespace) {
		return reconcile.Result{RequeueAfter: o.monitor.deps.Config.LeaseDuration / 4}, nil
	}
	var r Reconcile
	r.Begin(o.Controller, telemetry.Object{Namespace: request.Namespace, Name: request.Name}, false, nil)
	defer func() { r.End(err, false, nil) }()
	// A leader has its requests for as long as the process lives.
	fail := func(err error) { r.Failed(Failure{Err: err, Owned: func() bool { return true }}) }
	defer func() {
		if cause := recover(); cause != nil {
			fail(PanicError(cause))
			panic(cause)
		}
	}()
	switch result, err = o.inner.Reconcile(ctx, request); {
	case err == nil && r.AnyFailing():
		r.Succeeded()
	case errors.Is(err, telemetry.ErrFenced), errors.Is(ctx.Err(), context.Canceled):
		// The Lease has lapsed or the instance is stopping, so the error says nothing about the object.
	case err != nil:
		fail(err)
	}
	return result, err
}
