package driver

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/health"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/internal/unwell"
)

// An OnLeader stands in front of the reconciler of a controller that is not sharded. It
// honours the pauses of namespaces and of the operator, and follows the requests' health.
// Nothing says which kind those name, so they count as keys.
type OnLeader struct {
	in    *Instance
	name  string
	inner reconcile.Reconciler
}

// NewOnLeader takes the controller's name and its reconciler.
func (in *Instance) NewOnLeader(name string, inner reconcile.Reconciler) *OnLeader {
	return &OnLeader{in, name, inner}
}

// WrapLimiter is as [Dispatcher.WrapLimiter].
func (o *OnLeader) WrapLimiter(inner workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimiter[reconcile.Request] {
	return watchedLimiter{inner, &o.in.unwell, o.name}
}

// Reconcile leaves a request that is paused in the controller's queue.
func (o *OnLeader) Reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	if o.in.Member.View().Paused(request.Namespace) {
		return reconcile.Result{RequeueAfter: o.in.Config.LeaseDuration / 4}, nil
	}
	tracker, key := &o.in.unwell, unwell.Object{Namespace: request.Namespace, Name: request.Name, Controller: o.name, Since: time.Now()}
	// A leader has its requests for as long as the process lives.
	fail := func(err error) { tracker.Failed(health.FailureOf(key, err, func() bool { return true }), time.Now()) }
	defer tracker.Begin(&key)()
	defer func() {
		if cause := recover(); cause != nil {
			fail(panicked(cause))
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
