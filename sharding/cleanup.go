package sharding

import (
	"errors"

	"envshard.dev/envshard/internal/unwell"
	"envshard.dev/envshard/lease"
)

// This file deletes the Leases that nothing uses.

// An environment's Lease goes when it has had no instance for unusedAfter lease
// durations. One that objects still name is looked at again after recheckAfter.
const (
	unusedAfter  = 6
	recheckAfter = 60
)

var errInUse = errors.New("objects still name the environment")

// cleanUp deletes the Leases of instances that are gone. Each leader does that for
// its own environment. The default environment's leader also does it for the
// environments that have no working instance, and in the end deletes their own Leases.
func (m *Member) cleanUp(now lease.Instant) {
	if !m.view.leader {
		return
	}
	m.deleteFree(m.ownEnvironment(), now)
	if !m.view.IsDefault() {
		return
	}
	for _, e := range m.roster.environments {
		m.deleteUnused(e, now)
		presence := e.presence(now)
		if presence == Staffed {
			continue
		}
		// Beside a keeper, a silent instance may only be at a breakpoint.
		if presence == Absent && m.revokeDead(e, "it stopped renewing its Lease", now) {
			continue
		}
		if len(e.record.Table.Assignments) > 0 && !e.occupied(now) {
			// The term goes on, so the environment can return without a write to any object.
			next := e.record
			next.Table = table{Sequence: next.Table.Sequence + 1}
			m.outbox.send(Write{Request: lease.Request{Record: e.rewritten("", next)}, Reason: "its instances are gone", purpose: toMaintain}, now)
		}
		m.deleteFree(e, now)
	}
}

// deleteFree deletes an environment's free Leases, except those that the table
// still names. Such a Lease proves that its partitions are free. Without it, the
// next leader would have to wait for a lease duration.
func (m *Member) deleteFree(e *environment, now lease.Instant) {
	for _, i := range e.instances {
		// One that names failing objects stays until their new owners have had the time to do so.
		named := i.record.Unwell.Names() && i.Silence(now) < unwell.HandoverLeases*m.config.LeaseDuration
		if record, exists := i.Record(); exists && i.State(now) == lease.Free && !e.inTable(i) && !named {
			m.outbox.send(Write{Request: lease.Request{Record: record, Delete: true}, Reason: "the instance is gone", purpose: toMaintain}, now)
		}
	}
}

// deleteUnused deletes the Lease of an environment that has no instance. That is always
// safe: an instance works only after a write to the table, which the deletion would lose
// to. But a claim whose term is unknown costs its next owner a wait and a write, so the
// shell drops the deletion while objects have one, or are routed there.
func (m *Member) deleteUnused(e *environment, now lease.Instant) {
	switch {
	case e.lease.Version == "" || e.unreadable != nil || len(e.instances) > 0 || e.name == m.roster.canary.Environment:
		e.deleteAt = 0
	case e.deleteAt == 0:
		e.deleteAt = now.Monotonic + unusedAfter*m.config.LeaseDuration
	case now.Monotonic >= e.deleteAt:
		e.deleteAt = now.Monotonic + recheckAfter*m.config.LeaseDuration
		m.outbox.send(Write{Request: lease.Request{Record: e.lease, Delete: true}, Reason: "the environment is not in use", purpose: toMaintain, unlessInUse: e.name}, now)
	}
}

// makeRoom deletes the Leases of instances that are gone, because a quota has refused
// a Lease that the member needs. There may be no leader left to do that.
//
// The member may have no Lease of its own, and so cannot tell whether it is cut off.
// It need not: a revocation fails unless the Lease is still the version that looked dead.
func (m *Member) makeRoom(now lease.Instant) {
	for _, e := range m.roster.environments {
		if !e.hasKeeper(now) {
			m.revokeDead(e, "it stopped renewing its Lease, and the quota of Leases is full", now)
		}
		for _, i := range e.instances {
			if record, exists := i.Record(); exists && i.State(now) == lease.Free {
				m.outbox.send(Write{Request: lease.Request{Record: record, Delete: true}, Reason: "the instance is gone, and the quota of Leases is full", purpose: toMaintain}, now)
			}
		}
	}
}
