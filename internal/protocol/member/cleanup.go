package member

import (
	"errors"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/internal/unwell"
	"envshard.dev/envshard/lease"
)

// An environment's Lease goes when it has had no instance for unusedAfter lease
// durations. One that objects still name is looked at again after recheckAfter.
const (
	unusedAfter  = 6
	recheckAfter = 60
)

var errInUse = errors.New("objects still name the environment")

// A cleaner deletes the Leases that nothing uses.
type cleaner struct {
	*self
	outbox *outbox
	views  *decision.Builder
}

func newCleaner(s *self, out *outbox, views *decision.Builder) *cleaner {
	return &cleaner{self: s, outbox: out, views: views}
}

// cleanUp deletes the Leases of instances that are gone. Each leader does that for
// its own environment. The default environment's leader also does it for the
// environments that have no working instance, and in the end deletes their own Leases.
func (c *cleaner) cleanUp(now lease.Instant) {
	if !c.views.Last().Leader() {
		return
	}
	c.deleteFree(c.environment, now)
	if !c.views.Last().IsDefault() {
		return
	}
	for _, e := range c.roster.All() {
		c.deleteUnused(e, now)
		presence := e.Presence(now)
		if presence == roster.Running {
			continue
		}
		// Beside a keeper, a silent instance may only be at a breakpoint.
		if presence == roster.Absent && c.outbox.revokeDead(e, c.id, "it stopped renewing its Lease", now) {
			continue
		}
		if len(e.Data.Table.Assignments) > 0 && !e.Occupied(now) {
			// The term goes on, so the environment can return without a write to any object.
			next := e.Data
			next.Table = format.Table{Sequence: next.Table.Sequence + 1}
			c.outbox.send(Write{Request: lease.Request{Record: e.Rewritten("", next)}, Reason: "its instances are gone", purpose: toMaintain}, now)
		}
		c.deleteFree(e, now)
	}
}

// deleteFree deletes an environment's free Leases, except those that the table
// still names. Such a Lease proves that its partitions are free. Without it, the
// next leader would have to wait for a lease duration.
func (c *cleaner) deleteFree(e *roster.EnvironmentLease, now lease.Instant) {
	for _, i := range e.Instances {
		// One that names failing objects stays until their new owners have had the time to do so.
		named := i.Data.Unwell.Names() && i.Silence(now) < unwell.HandoverLeases*c.config.LeaseDuration
		if record, exists := i.Record(); exists && i.State(now) == liveness.Free && !e.InTable(i) && !named {
			c.outbox.send(Write{Request: lease.Request{Record: record, Delete: true}, Reason: "the instance is gone", purpose: toMaintain}, now)
		}
	}
}

// deleteUnused deletes the Lease of an environment that has no instance. That is always
// safe: an instance works only after a write to the table, which the deletion would lose
// to. But a claim whose term is unknown costs its next owner a wait and a write, so the
// shell drops the deletion while objects have one, or are routed there.
func (c *cleaner) deleteUnused(e *roster.EnvironmentLease, now lease.Instant) {
	switch {
	case e.Lease.Version == "" || e.Unreadable != nil || len(e.Instances) > 0 || e.Name == c.roster.StoredCanary().Environment:
		e.DeleteAt = 0
	case e.DeleteAt == 0:
		e.DeleteAt = now.Monotonic + unusedAfter*c.config.LeaseDuration
	case now.Monotonic >= e.DeleteAt:
		e.DeleteAt = now.Monotonic + recheckAfter*c.config.LeaseDuration
		c.outbox.send(Write{Request: lease.Request{Record: e.Lease, Delete: true}, Reason: "the environment is not in use", purpose: toMaintain, unlessInUse: e.Name}, now)
	}
}

// makeRoom deletes the Leases of instances that are gone, because a quota has refused
// a Lease that the member needs. There may be no leader left to do that.
//
// The member may have no Lease of its own, and so cannot tell whether it is cut off.
// It need not: a revocation fails unless the Lease is still the version that looked dead.
func (c *cleaner) makeRoom(now lease.Instant) {
	for _, e := range c.roster.All() {
		if !e.HasKeeper(now) {
			c.outbox.revokeDead(e, c.id, "it stopped renewing its Lease, and the quota of Leases is full", now)
		}
		for _, i := range e.Instances {
			if record, exists := i.Record(); exists && i.State(now) == liveness.Free {
				c.outbox.send(Write{Request: lease.Request{Record: record, Delete: true}, Reason: "the instance is gone, and the quota of Leases is full", purpose: toMaintain}, now)
			}
		}
	}
}
