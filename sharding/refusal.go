package sharding

import (
	"time"

	"envshard.dev/envshard/lease"
)

// The API server can refuse every write to an object's metadata, as admission does for an
// old object once its rules are stricter. Leader election would reconcile that object, so
// its custody goes on without the patch, and tries that again from time to time:
//
//	a refused Repair    the object has our claim, and that is enough
//	a refused Release   nobody else can claim it, so it stays ours
//	a refused Claim     a [reservation] in the instance's Lease stands in for it

// maxRetryWait is the longest time between two tries, in lease durations.
const maxRetryWait = 6

// A refusal is about the patch that a custody last needed.
type refusal struct {
	patch neededPatch
	// wait is zero unless the server has refused the patch for good. It did that first at
	// since, and last at at. The next try is due when wait has passed after that.
	wait      time.Duration
	since, at lease.Instant
}

type neededPatch struct {
	action Action
	key    objectKey
	tenure uint32
}

// Refused says that the API server keeps refusing the patch that [Custody.Next] asks for.
func (c *Custody) Refused(now lease.Instant) {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	r, duration := c.refusal, c.gate.duration
	if r == nil {
		return
	}
	if r.wait == 0 {
		r.since = now
	}
	r.at, r.wait = now, min(max(2*r.wait, duration/2), maxRetryWait*duration)
}

// despiteRefusal returns what to do in place of a patch that the server refuses. Any other
// verdict passes unchanged.
func (c *Custody) despiteRefusal(v Verdict, o Object, now lease.Instant) Verdict {
	c.updateReservation(v, o)
	if v.Action != Claim && v.Action != Repair && v.Action != Release {
		if v.Action != Wait {
			c.refusal = nil
		}
		return v
	}
	if patch := (neededPatch{v.Action, keyOf(o.Meta.GetUID()), c.gate.view.tenures[c.partition]}); c.refusal == nil || c.refusal.patch != patch {
		c.refusal = &refusal{patch: patch}
	}
	r := c.refusal
	left := r.wait - now.AtLeast(r.at)
	// A webhook that is down for a moment must not cost an object its finalizer.
	if add, _ := o.finalizerChanges(); r.wait == 0 || left <= 0 || (add && v.Action != Release && r.at.AtLeast(r.since) < c.gate.duration) {
		return v
	}
	v.RetryIn = left
	if v.Action == Claim && !c.reserve(o) {
		return v.with(Wait, "the API server refuses its claim, and the other environments have yet to hear that it is taken")
	}
	return v.with(Reconcile, "it is ours, although the API server refuses to write that")
}
