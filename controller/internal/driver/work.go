package driver

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"envshard.dev/envshard/controller/internal/workmeter"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/sharding"
)

// This file feeds the instance's [workmeter.Meter].

func metered(o telemetry.Object) workmeter.Object {
	return workmeter.Object{APIVersion: o.APIVersion, Kind: o.Kind, Namespace: o.Namespace, Name: o.Name}
}

// begin is called as a reconcile begins.
func (r *reconciling) begin(subject telemetry.Object, now time.Duration) {
	r.metered.Task = workmeter.Task{Object: metered(subject), Controller: r.dispatcher.Name, Claimed: r.claimed != nil}
	r.metered.UID = subject.UID
	if len(r.triggers) > 0 {
		t := r.triggers[0]
		r.metered.Trigger = sharding.Trigger{Reason: t.Reason, Inferred: t.Inferred}
		if t.Object.UID != subject.UID {
			r.metered.Trigger.Kind, r.metered.Trigger.Namespace, r.metered.Trigger.Name = t.Object.Kind, t.Object.Namespace, t.Object.Name
		}
	}
	r.dispatcher.in.meter.Begin(&r.metered, now)
}

// count is called as a reconcile ends, while it still has its pass.
func (r *reconciling) count(pass *sharding.Pass, err error, now time.Duration) {
	outcome := workmeter.Failed
	switch {
	case err == nil:
		outcome = workmeter.Succeeded
	case pass.Err() != nil, r.dispatcher.stopped(), errors.Is(err, telemetry.ErrFenced):
		outcome = workmeter.Cancelled
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		outcome = workmeter.Conflicted
	}
	meter, task := &r.dispatcher.in.meter, r.metered.Task
	if meter.End(&r.metered, outcome, now) {
		r.scope.OnEnd(func() { meter.Forget(task) })
	}
}

// CountWrite counts a write, if a reconcile made it.
func (in *Instance) CountWrite(ctx context.Context, target telemetry.Object, conflict bool) {
	if r := reconcilingFrom(ctx); r != nil {
		in.meter.Wrote(r.metered.Object, metered(target), conflict, in.Clock().Monotonic)
	}
}

func (in *Instance) sampleWork() *sharding.Work {
	work := in.meter.Sample(in.Config.LeaseDuration, in.Clock().Monotonic)
	work.Wars, work.Survey = in.Recorder.Wars(), in.survey()
	for _, disp := range in.dispatchers.all() {
		if r := disp.run.Load(); r != nil {
			work.Queue += r.queue.Len()
		}
	}
	in.shareMu.Lock()
	defer in.shareMu.Unlock()
	for _, n := range in.share.held {
		work.Objects += n
	}
	return work
}
