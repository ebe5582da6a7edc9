package fence

import (
	"time"

	"envshard.dev/envshard/lease"
)

// relinquishGrace is how long after the drain timeout a partition waits for an object whose
// work has ended to be relinquished.
const relinquishGrace = 2 * time.Second

// The methods in this file run under the fence's lock.

// startDrain lets no more reconciles begin. Those that run may finish.
func (a *Access) startDrain(now lease.Instant) {
	if a.phase == Open {
		a.phase, a.drainStartedAt, a.drainEndReported = Draining, now, false
		a.fence.trackTimeouts(a)
		a.wake()
	}
}

// evict ends the work on an object whose partition is no longer the instance's.
func (a *Access) evict(now lease.Instant) {
	a.revoke(ErrLost, now)
	if a.startDrain(now); a.phase == Draining {
		a.phase = Evicted
	}
}

// revoke cancels the reconciles' context, and makes the fence refuse their writes.
func (a *Access) revoke(cause error, now lease.Instant) {
	if a.permit != nil {
		a.permit.cancel(cause)
		a.permit, a.revokedAt = nil, now
	}
}

// workEnded reports whether nothing of ours can still change the object. A reconcile that
// ignores its context is waited for however long it takes: its effects may be outside the fence.
func (a *Access) workEnded(now lease.Instant) bool {
	if a.unknownWriteAt != nil && now.AtLeast(*a.unknownWriteAt) >= a.fence.duration {
		a.unknownWriteAt = nil
	}
	return a.writing == 0 && a.unknownWriteAt == nil && a.running == 0
}

// noteUnknownWrite notes a write that may still commit, so that the object does not move for another lease duration.
func (a *Access) noteUnknownWrite(now lease.Instant) {
	a.unknownWriteAt = new(now)
	a.fence.noteUnknownWrite(a.partition, now)
}

// ended is called when a reconcile or a write has ended, or the access was closed.
func (a *Access) ended(now lease.Instant) {
	a.drainEndReported = false
	a.tick(now)
}

// tick applies the timeouts of a drain. Once the work has ended, it wakes the
// caller to relinquish the object, or marks the access idle if that is done.
func (a *Access) tick(now lease.Instant) {
	s := a.fence
	if a.phase == Draining && now.AtLeast(a.drainStartedAt) >= s.drainTimeout {
		a.revoke(ErrDrained, now)
	}
	switch {
	case a.phase == Open:
		delete(s.awaitingTimeout, a)
	case !a.workEnded(now):
		a.drainEndReported = false
		s.trackTimeouts(a)
	case a.phase == Closed:
		_, waited := s.awaitingTimeout[a]
		if s.markIdle(a); waited {
			a.wake()
		}
	case a.permit == nil && now.AtLeast(a.drainStartedAt) >= s.drainTimeout+relinquishGrace:
		// The caller has had the whole drain timeout to relinquish the object. Nothing
		// runs, so the partition may move without waiting for that any longer.
		s.markIdle(a)
		a.wake()
	case !a.drainEndReported:
		a.drainEndReported = true
		a.wake()
	}
}
