package engine

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/lease"
)

// The API server can refuse every write to an object's metadata, as admission does for an
// old object once its rules are stricter. Leader election would reconcile that object, so
// the instance goes on without the patch, and tries that again from time to time:
//
//	a refused Repair    the object has our claim, and that is enough
//	a refused Release   nobody else can claim it, so it stays ours
//	a refused Claim     a reservation in the instance's Lease stands in for it

// A refusal is about the patch that an object last needed.
type refusal struct {
	patch neededPatch
	// wait is zero unless the server has refused the patch for good. It did that first at
	// since, and last at at. The next try is due when wait has passed after that.
	wait      time.Duration
	since, at lease.Instant
}

type neededPatch struct {
	action decision.Action
	uid    types.UID
	epoch  uint32
}

// keepsRefusing notes that the API server keeps refusing the patch that next asks for.
func (o *Object) keepsRefusing(now lease.Instant) {
	r, duration := o.ensureProgress().refusal, o.kind.Config.LeaseDuration
	if r == nil {
		return
	}
	if r.wait == 0 {
		r.since = now
	}
	// The next try must come before an unused reservation is dropped.
	r.at, r.wait = now, min(max(2*r.wait, duration/2), fence.UnusedFor*duration)
}

// despiteRefusal returns what to do in place of a patch that the server refuses. It returns
// any other verdict unchanged.
func (o *Object) despiteRefusal(v decision.Verdict, object decision.Object, locked fence.Locked, now lease.Instant) decision.Verdict {
	p, uid, claim := o.progress, object.Meta.GetUID(), o.kind.claimOf(object.Meta)
	locked.ReviewReservation(uid, claim, v.Action == decision.Claim)
	if v.Action != decision.Claim && v.Action != decision.Repair && v.Action != decision.Release {
		if v.Action != decision.Wait {
			p.refusal = nil
		}
		return v
	}
	if patch := (neededPatch{v.Action, uid, locked.Epoch()}); p.refusal == nil || p.refusal.patch != patch {
		p.refusal = &refusal{patch: patch}
	}
	r := p.refusal
	left := r.wait - now.AtLeast(r.at)
	// A webhook that is down for a moment must not cost an object its finalizer.
	if add, _ := object.FinalizerChanges(); r.wait == 0 || left <= 0 || (add && v.Action != decision.Release && r.at.AtLeast(r.since) < o.kind.Config.LeaseDuration) {
		return v
	}
	v.RetryIn = left
	if v.Action == decision.Claim && !locked.Reserve(uid, claim) {
		return v.With(decision.Wait, "the API server refuses its claim, and the other environments have yet to hear that it is taken")
	}
	return v.With(decision.Reconcile, "it is ours, although the API server refuses to write that")
}

// refuse counts a patch that the API server did not store as it was sent, and reports
// whether that is a problem by now. A patch that has lost a race can get the same answer,
// but not again and again.
func (s *step) refuse(err error) (reported bool) {
	if s.refusals = min(s.refusals+1, lastingRefusals); s.refusals < lastingRefusals || s.cached == nil {
		return false
	}
	s.do(Report{Copy: s.cached, Err: err, Problem: decision.WriteRefused})
	s.keepsRefusing(s.now)
	return true
}

// noteRefusal takes what a verdict says of patches that the API server refuses.
func (s *step) noteRefusal(v decision.Verdict) {
	if v.Reserved || v.RetryIn > 0 {
		// Somebody may have worked on it, and left no claim to show for that.
		s.claimsSeen = earlierClaim
	}
	if v.RetryIn > 0 {
		s.wake(v.RetryIn)
	} else if v.Action == decision.Admit || v.Action == decision.Reconcile || v.Action == decision.Ignore {
		s.refusals = 0
	}
}
