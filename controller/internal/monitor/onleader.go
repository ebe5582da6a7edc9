package monitor

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/health"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/internal/unwell"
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
	tracker, key := &o.monitor.unwell, unwell.Object{Namespace: request.Namespace, Name: request.Name, Controller: o.name, Since: time.Now()}
	// A leader has its requests for as long as the process lives.
	fail := func(err error) { tracker.Failed(health.FailureOf(key, err, func() bool { return true }), time.Now()) }
	defer tracker.Begin(&key)()
	defer func() {
		if cause := recover(); cause != nil {
			fail(PanicError(cause))
			panic(cause)
		}
	}()
	switch result, err = o.inner.Reconcile(ctx, request); {
	case err == nil && tracker.Tracking():
		tracker.Succeeded(health.Task{Controller: o.name, NamespacedName: request.NamespacedName}, time.Now())
	case err != nil && !errors.Is(err, telemetry.ErrFenced):
		fail(err)
	}
	return result, err
}
