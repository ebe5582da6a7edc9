package sharding

import (
	"errors"
	"slices"

	"envshard.dev/envshard/lease"
)

// stableAfter is the number of lease durations that a leader must have worked
// before it resets the environment's count of takeovers: see
// [Member.announceDelay].
const stableAfter = 6

// lead writes the environment's Lease: its leader, term and table. Every write
// is a compare-and-swap, so it does no harm if several believe that they lead.
func (m *Member) lead(now lease.Instant) {
	e := m.ownEnvironment()
	leads := e.lease.Holder == m.id && e.record.Term != ""
	if !leads && !m.mayLead(e, now) {
		return
	}
	// A dead instance's partitions are free only once it is revoked.
	if m.revokeDead(e, "it stopped renewing its Lease", now) || m.outbox.busy(e.lease) {
		return
	}

	next := e.record
	next.Format, next.Profile = format, m.profile.Load().succeeding(&e.record.Profile, m.view.defaultEnvironment)
	// Two ways to partition would give one object to two instances, so the
	// way changes only when nobody is left who uses the old one.
	if e.occupied(now) {
		next.Profile.ByNamespace = e.record.Profile.ByNamespace
	}
	if m.phase == working && now.AtLeast(m.since) >= stableAfter*m.config.LeaseDuration {
		next.Takeovers = 0
	}
	next.Table = plan(next.Table, m.candidates(next.Profile.ByNamespace, now), m.meter.history.estimate)
	// Peers depose a leader that is not in the table, and it would not learn of that.
	if _, assigned := next.Table.assignmentOf(m.id); !leads && !assigned {
		return
	}
	next.Suspects = e.suspects(next.Table)
	next.Drained = slices.DeleteFunc(slices.Clone(next.Drained), func(id string) bool { return e.instance(id) == nil })

	write := Write{purpose: toMovePartitions}
	switch {
	case next.Term == "":
		next.Term = m.roster.namespaceHash + "-" + m.config.NewToken()
		write.Reason = "the environment begins a term"
	case next.Table.Sequence != e.record.Table.Sequence:
		write.Reason = moveReason(e.record.Table, next.Table)
	case !leads:
		write.purpose, write.Reason = toMaintain, "the environment has no leader"
	case next.Takeovers != e.record.Takeovers:
		write.purpose, write.Reason = toMaintain, "the environment has been steady"
	case !next.Profile.sameWork(&e.record.Profile):
		write.purpose, write.Reason = toMaintain, "the leader's controllers or its default environment have changed"
	case !slices.Equal(next.Suspects, e.record.Suspects):
		write.purpose, write.Reason = toMaintain, "a suspect was cleared"
	default:
		return
	}
	write.Record = e.rewritten(m.id, next)
	m.outbox.send(write, now)
}

// mayLead reports whether a member that does not lead may try to: it is known to
// be working, and the environment has no leader that could still be at work.
func (m *Member) mayLead(e *environment, now lease.Instant) bool {
	if m.phase != working || m.ownInstance().record.Role != Working {
		return false
	}
	if errors.Is(e.unreadable, errNewerFormat) {
		// A newer release wrote the environment's Lease. Overwrite it only after a
		// roll-back, when no instance of that release is left.
		return !slices.ContainsFunc(e.instances, func(i *instance) bool {
			state := i.State(now)
			return (errors.Is(i.unreadable, errNewerFormat) || (i.id == e.lease.Holder && i.id != m.id)) && (state == lease.Live || state == lease.Vanished)
		})
	}
	leader := e.instance(e.lease.Holder)
	if e.record.Term == "" || leader == nil || leader.death != nil || !e.inTable(leader) {
		return true
	}
	state := leader.State(now)
	return state == lease.Dead || state == lease.Free
}

func moveReason(from, to table) string {
	missingFrom := func(t table) func(assignment) bool {
		return func(s assignment) bool { _, assigned := t.assignmentOf(s.ID); return !assigned }
	}
	switch {
	case slices.ContainsFunc(from.Assignments, missingFrom(to)):
		return "an instance has gone"
	case slices.ContainsFunc(to.Assignments, missingFrom(from)):
		return "an instance has joined"
	case slices.ContainsFunc(to.Assignments, func(s assignment) bool { return s.DrainAt == to.Sequence }):
		return "an instance must give up partitions"
	case slices.EqualFunc(from.Assignments, to.Assignments, func(a, b assignment) bool { return a.Partitions == b.Partitions && a.Draining == b.Draining }):
		return "an instance's lease duration has changed"
	default:
		return "a drain was acknowledged"
	}
}

// rewritten returns the next version of the environment's Lease.
func (e *environment) rewritten(leader string, record environmentRecord) lease.Record {
	next := e.lease
	next.Holder, next.Data = leader, encode(record)
	return next
}
