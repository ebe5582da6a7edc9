package driver

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/health"
	"envshard.dev/envshard/controller/internal/workmeter"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/internal/unwell"
	"envshard.dev/envshard/sharding"
)

// This file feeds the instance's [health.Tracker].

// tracked runs the author's code, and notes how that went. A panic goes on its way with
// its stack intact, since a deferred function runs on top of that.
func (r *reconciling) tracked(
	ctx context.Context, pass *sharding.Pass, subject telemetry.Object, do func(context.Context) (reconcile.Result, error),
) (result reconcile.Result, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			r.noteFailure(pass, subject, panicked(cause), 0)
			panic(cause)
		}
	}()
	result, err = do(ctx)
	switch tracker := &r.dispatcher.in.unwell; {
	case r.cleanupFailure != nil && err == nil:
		r.noteFailure(pass, subject, r.cleanupFailure, result.RequeueAfter)
	case err != nil:
		r.noteFailure(pass, subject, err, 0)
	case tracker.Tracking() && pass.Err() == nil:
		tracker.Succeeded(health.Task{Controller: r.dispatcher.Name, NamespacedName: types.NamespacedName{Namespace: subject.Namespace, Name: subject.Name}}, time.Now())
	}
	return result, err
}

func panicked[T any](cause T) error { return errors.New("it panicked: " + health.Text(cause)) }

// noteFailure takes the wait before the next try, unless the queue's rate limiter decides that.
func (r *reconciling) noteFailure(pass *sharding.Pass, subject telemetry.Object, err error, wait time.Duration) {
	if pass.Err() != nil || r.dispatcher.stopped() || errors.Is(err, telemetry.ErrFenced) {
		return // We stopped it, so it says nothing about the object.
	}
	now := time.Now()
	f := health.FailureOf(unwellObject(r.metered.Task, subject.UID), err, r.stillOwned(pass))
	if c := r.claimed; c != nil && (c.Deleted || c.Copy.GetDeletionTimestamp() != nil) {
		f.Reason, f.Certain = unwell.CleanupFailing, f.Certain || (r.cleanupFailure != nil && !apierrors.IsConflict(err))
	}
	if wait > 0 {
		f.NextTry = now.Add(wait)
	}
	r.dispatcher.in.unwell.Failed(f, now)
}

func unwellObject(t workmeter.Task, uid types.UID) unwell.Object {
	return unwell.Object{APIVersion: t.APIVersion, Kind: t.Kind, Namespace: t.Namespace, Name: t.Name, UID: uid, Controller: t.Controller}
}

// stillOwned returns a test of whether the reconcile's object is still this controller's.
// A follower shares its pass with its root or its partition, so that alone does not tell.
func (r *reconciling) stillOwned(pass *sharding.Pass) func() bool {
	disp := r.dispatcher
	if r.following == nil || r.following.subject.UID == "" {
		return func() bool { return pass.Err() == nil && !disp.stopped() }
	}
	f, key, root, uid := r.following.follower, r.following.key, r.following.root, r.following.subject.UID
	return func() bool {
		if pass.Err() != nil || disp.stopped() {
			return false
		}
		stored := f.stored(f.kind, key)
		return stored != nil && stored.GetUID() == uid && ptr.Equal(f.rootOf(stored), root)
	}
}

// WrapLimiter stands in front of the controller's rate limiter, to learn when a request
// that has failed will be tried again.
func (disp *Dispatcher) WrapLimiter(inner workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimiter[reconcile.Request] {
	return watchedLimiter{inner, &disp.in.unwell, disp.Name}
}

type watchedLimiter struct {
	workqueue.TypedRateLimiter[reconcile.Request]
	tracker    *health.Tracker
	controller string
}

func (l watchedLimiter) When(request reconcile.Request) time.Duration {
	wait := l.TypedRateLimiter.When(request)
	l.tracker.Retrying(health.Task{Controller: l.controller, NamespacedName: request.NamespacedName}, time.Now().Add(wait))
	return wait
}

// sampleUnwell returns what the instance's Lease is to say of its unwell objects.
func (in *Instance) sampleUnwell() *unwell.Report {
	var running []unwell.Object
	now, monotonic := time.Now(), in.Clock().Monotonic
	for _, run := range in.meter.Running() {
		o := unwellObject(run.Task, run.UID)
		o.Since = now.Add(run.Began - monotonic)
		running = append(running, o)
	}
	return in.unwell.Sample(running, in.Config.LeaseDuration, now)
}

// announceUnwell writes Events until ctx ends. It has a goroutine of its own, so that a
// slow API server does not hold up the reports in the Lease.
func (in *Instance) announceUnwell(ctx context.Context, sampled chan struct{}) {
	announcer := health.NewAnnouncer(&in.unwell, in.EventClient, &in.Config, in.Log)
	repeat(ctx, sampled, 0, func(ctx context.Context) { announcer.Announce(ctx, in.Member.View().Identity(), time.Now()) })
}

// countUnwell adds the unwell objects to the gauges. A cleanup that fails counts as a stuck
// deletion, and it returns those objects.
func (in *Instance) countUnwell(state *telemetry.State) map[types.UID]bool {
	counts, cleanupFailing := map[telemetry.Count]int{}, map[types.UID]bool{}
	for _, o := range in.unwell.Unwell() {
		counts[telemetry.Count{Kind: o.Kind, Reason: string(o.Reason)}]++
		cleanupFailing[o.UID] = o.Reason == unwell.CleanupFailing
	}
	for c, n := range counts {
		if c.N = n; c.Reason == string(unwell.CleanupFailing) {
			state.Stuck = append(state.Stuck, c)
		} else {
			state.Unwell = append(state.Unwell, c)
		}
	}
	return cleanupFailing
}
