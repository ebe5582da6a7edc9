package engine

import (
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/lease"
)

// This file turns the verdicts of [decision.Decide] into steps that are safe in the order given:
//
//	Claim or CatchUp → Wait for the cache → Admit → Reconcile …
//	… → Wait for the drain → Relinquish → Release
//
// It runs under the fence's lock, because a new view can take the object away at any moment.

// progress is what the instance has seen of an object on its way to being the owner, and since.
type progress struct {
	// epoch is the partition's [decision.View.Epoch] when the access was last found closed.
	epoch uint32
	// minVersion is a resourceVersion from after the last owner's last write, from our own
	// last write, or of a copy that lacked our claim. It is cleared once the cache has reached it.
	// Invariant: no reconcile is admitted on an older copy.
	minVersion string
	// caughtUp says that minVersion came from the API server after we last let go of
	// the object. Otherwise another instance may have written it since.
	caughtUp bool
	// released says that a release was asked for since the last claim.
	released bool
	// refusal is nil unless the object needs a patch.
	refusal *refusal
}

func (o *Object) ensureProgress() *progress {
	if o.progress == nil {
		o.progress = &progress{}
	}
	return o.progress
}

// saw takes the resourceVersion that the API server gave for a CatchUp, or for any patch.
func (o *Object) saw(action decision.Action, version string) {
	p := o.ensureProgress()
	p.minVersion, p.caughtUp = version, action != decision.Release && action != decision.Unlabel && action != decision.PutBack
}

// next says what to do now about a copy of the object. It is asked again after each step,
// when the object or the view changes, and when the access wakes the instance.
func (o *Object) next(object decision.Object, access *fence.Access, m *member.Member, now lease.Instant) (decision.Verdict, *decision.View) {
	locked := access.Lock()
	defer locked.Unlock()
	p, view, version := o.ensureProgress(), locked.View(), object.Meta.GetResourceVersion()
	v := o.despiteRefusal(decision.Decide(object, view, now), object, locked, now)
	m.RequestTask(v.Task)

	if locked.JustReserved() {
		p.caughtUp = false
	}
	if locked.Phase() == fence.Closed && p.epoch != locked.Epoch() {
		p.epoch, p.caughtUp = locked.Epoch(), false
	}
	behind, comparable := p.behind(version)
	m.NoteCacheBehind(access, behind && comparable && v.Action == decision.Reconcile, now)
	if locked.Phase() != fence.Closed && !behind {
		if !locked.AllowsClaim(o.kind.claimOf(object.Meta)) && !bridgesErasure(object, locked, 3, now) {
			// Somebody stripped the claim. Anybody may take the object now, so
			// there is no time for a drain. This copy may be from a live read, and
			// an older one in the cache must not let the reconciles begin again.
			locked.Revoke(now)
			p.minVersion = version
		}
		if v.Action != decision.Reconcile && v.Action != decision.Repair && v.Action != decision.Claim {
			locked.StartDrain(now)
		}
	}

	restoring := v.Action == decision.Claim && object.Erasure != nil && !behind && locked.Phase() != fence.Evicted
	switch {
	case restoring && locked.Reconciling() && bridgesErasure(object, locked, 2, now):
		// The reconcile that erased the marks may write again, and would conflict with our patch.
		locked.WakeWhenIdle()
		v = v.With(decision.Wait, "its marks are put back when its reconcile has ended")
	case locked.Phase() >= fence.Draining && !restoring:
		v = drained(v, locked, now)
	case v.Action == decision.Ignore || v.Action == decision.Wait:
	case locked.MustAwaitRenewal(now):
		v = v.With(decision.Wait, fence.ErrLapsed.Error())
	case behind && comparable:
		v = v.With(decision.Wait, "the cache is behind")
	case (v.Action == decision.Reconcile || (p.released && (behind || v.Action != decision.Release))) && locked.Phase() == fence.Closed && !locked.WorkEnded(now):
		// Our release may yet commit, and let another environment in while we
		// reconcile. A new claim would not stop it: the claim has the same text as the
		// old one, so the release's test would still pass. Only an answer from after
		// this wait can tell whether it has, so a repair and a catch-up wait too.
		v = v.With(decision.Wait, "a write to it has an unknown outcome")
	case behind, v.Action == decision.Reconcile && !p.caughtUp:
		v = v.With(decision.CatchUp, "another instance may have written it since it was cached")
	case v.Action == decision.Claim || v.Action == decision.Release:
		p.released = v.Action == decision.Release
		p.caughtUp = p.caughtUp && !p.released
	case v.Action == decision.Reconcile:
		locked.Identify(object.Meta)
		if v = o.applyPause(v, object, locked, now); v.Action == decision.Reconcile && locked.Admit() {
			v.Action = decision.Admit
		}
	}
	return v, view
}

// behind compares a cached version with minVersion. An aggregated API may have
// versions that are not numbers, and then only the same one will do.
func (p *progress) behind(version string) (behind, comparable bool) {
	if p.minVersion == "" || p.minVersion == version {
		p.minVersion = ""
		return false, true
	}
	order, err := resourceversion.CompareResourceVersion(version, p.minVersion)
	if err == nil && order > 0 {
		p.minVersion = ""
	}
	return p.minVersion != "", err == nil
}

// bridgesErasure reports whether the instance may go on although its claim is erased. The other
// environments wait for a lease duration, and it may use up so many quarters of that.
func bridgesErasure(object decision.Object, locked fence.Locked, quarters int, now lease.Instant) bool {
	e, view := object.Erasure, locked.View()
	if e == nil || e.Taken || e.Claim != view.Claim() || locked.Phase() == fence.Closed || locked.Phase() == fence.Evicted {
		return false
	}
	return !view.HasOtherEnvironment() || now.AtMost(e.SeenAt) < e.Patience/4*time.Duration(quarters)
}

// drained says Wait until the work on the object has ended, and then Relinquish.
func drained(v decision.Verdict, locked fence.Locked, now lease.Instant) decision.Verdict {
	if !locked.FinishDrain(now) {
		return v.With(decision.Wait, "its reconciles have yet to end")
	}
	v.Action = decision.Relinquish
	return v
}

// adopt takes on an object that was deleted between two owners, so that [lastCalls]
// admits its last calls if the instance owns the partition now.
func (o *Object) adopt(access *fence.Access, now lease.Instant) {
	locked := access.Lock()
	defer locked.Unlock()
	p := o.ensureProgress()
	if p.minVersion, p.caughtUp = "", true; locked.Phase() == fence.Closed && locked.Epoch() != 0 {
		p.epoch, p.caughtUp = locked.Epoch(), false
	}
	locked.Open(locked.Epoch(), now)
}

// lastCalls takes the place of next once the object is known to be deleted. It admits
// reconciles, also during a drain, until the access is closed or it says Relinquish.
func lastCalls(access *fence.Access, now lease.Instant) decision.Verdict {
	locked := access.Lock()
	defer locked.Unlock()
	v := decision.Verdict{Action: decision.Reconcile, Reason: "it was deleted"}
	switch allowed := locked.AllowLastCalls(now); {
	case locked.Phase() == fence.Closed:
		v.Action = decision.Ignore
	case !allowed:
		v = drained(v, locked, now)
	case locked.MustAwaitRenewal(now):
		v = v.With(decision.Wait, fence.ErrLapsed.Error())
	case locked.Admit():
		v.Action = decision.Admit
	}
	return v
}

// leave takes the place of next for an object that the instance is to let go of
// whatever its route. It ends in Relinquish, and then Ignore.
func leave(access *fence.Access, now lease.Instant) decision.Verdict {
	locked := access.Lock()
	defer locked.Unlock()
	v := decision.Verdict{Action: decision.Ignore, Reason: "it has left the cache"}
	if locked.Phase() == fence.Closed {
		return v
	}
	locked.StartDrain(now)
	return drained(v, locked, now)
}
