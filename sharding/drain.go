package sharding

import (
	"time"

	"envshard.dev/envshard/lease"
)

// relinquishGrace is how long after the drain timeout a partition waits for an object whose
// work has ended to be relinquished.
const relinquishGrace = 2 * time.Second

// The methods in this file run under the gate's lock.

// startDrain lets no more reconciles begin. Those that run may finish.
func (c *Custody) startDrain(now lease.Instant) {
	if c.stage == holding {
		c.stage, c.drainStartedAt, c.drainEndReported = draining, now, false
		c.gate.trackTimeouts(c)
		c.wake()
	}
}

// evict ends the work on an object whose partition is no longer the instance's.
func (c *Custody) evict(now lease.Instant) {
	c.revoke(errLost, now)
	if c.startDrain(now); c.stage == draining {
		c.stage = evicted
	}
}

// revoke cancels the reconciles' context, and makes the fence refuse their writes.
func (c *Custody) revoke(cause error, now lease.Instant) {
	if c.pass != nil {
		c.pass.cancel(cause)
		c.pass, c.revokedAt = nil, now
	}
}

// drainVerdict says Wait until the work on the object has ended, and then
// Relinquish.
func (c *Custody) drainVerdict(v Verdict, now lease.Instant) Verdict {
	if !c.workEnded(now) {
		return v.with(Wait, "its reconciles have yet to end")
	}
	// A goroutine that a reconcile left behind must not write from here on.
	c.revoke(errLost, now)
	v.Action = Relinquish
	return v
}

// workEnded reports whether nothing of ours can still change the object. A reconcile that
// ignores its context is waited for however long it takes: its effects may be outside the fence.
func (c *Custody) workEnded(now lease.Instant) bool {
	if c.unknownWrite && now.AtLeast(c.unknownWriteAt) >= c.gate.duration {
		c.unknownWrite = false
	}
	return c.writing == 0 && !c.unknownWrite && c.running == 0
}

// doubt notes a write that may still commit, so that the object does not move for another lease duration.
func (c *Custody) doubt(now lease.Instant) {
	c.unknownWrite, c.unknownWriteAt = true, now
	c.gate.doubt(c.partition, now)
}

// ended is called when a reconcile, a write or the hold on the object has ended.
func (c *Custody) ended(now lease.Instant) {
	c.drainEndReported = false
	c.tick(now)
}

// tick applies the timeouts of a drain. Once the work has ended, it wakes the
// caller to relinquish the object, or marks the custody idle if that is done.
func (c *Custody) tick(now lease.Instant) {
	g := c.gate
	if c.stage == draining && now.AtLeast(c.drainStartedAt) >= g.drainTimeout {
		c.revoke(errDrained, now)
	}
	switch {
	case c.stage == holding:
		delete(g.awaitingTimeout, c)
	case !c.workEnded(now):
		c.drainEndReported = false
		g.trackTimeouts(c)
	case c.stage == vacant:
		_, waited := g.awaitingTimeout[c]
		if g.markIdle(c); waited {
			c.wake()
		}
	case c.pass == nil && now.AtLeast(c.drainStartedAt) >= g.drainTimeout+relinquishGrace:
		// The caller has had the whole drain timeout to relinquish the object. Nothing
		// runs, so the partition may move without waiting for that any longer.
		g.markIdle(c)
		c.wake()
	case !c.drainEndReported:
		c.drainEndReported = true
		c.wake()
	}
}
