package member

import (
	"envshard.dev/envshard/internal/protocol/crash"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// publish gives the fence the deadline and the view together, so that work
// never runs on a deadline that is newer than its view.
func (m *Member) publish(now lease.Instant) {
	e, last := m.environment, m.views.Last()
	s := decision.Standing{ID: m.id, Valid: m.valid(now), DefaultEnvironment: m.defaults.defaultEnvironment(now)}
	var unwanted format.Set
	if e.Data.Term != "" && (m.phase == working || m.phase == leaving) {
		own, _ := e.Data.Table.AssignmentOf(m.id)
		// If a dead leader's own writes may be on their way, its successor moves partitions
		// at once, but does no other work of a leader until that Lease has run out.
		s.Leader = e.Lease.Holder == m.id && (last.Leader() || !crash.AwaitsDeadLeader(e, now))
		s.Follower, s.Retained = e.Lease.Holder != m.id && e.Lease.Holder != "" && own.ID != "", own.Partitions.Union(own.Draining)
		if m.phase == working {
			s.Working, s.Partitions, s.Moving = true, own.Partitions, e.Moving()
			if m.id == last.Identity() && e.Data.Term == last.Term() {
				unwanted = own.Draining.Without(last.Partitions().Complement())
			}
		}
	}
	m.drains.postpone(unwanted, now)
	s.Partitions, s.Moving = s.Partitions.Union(m.drains.postponed), s.Moving.Without(m.drains.postponed)

	// A finished task always makes a new view, even an equal one, so that the
	// objects which waited for the task are decided again.
	view := m.views.Next(s, m.tasks.forgetFinished(), now)
	if !view.Continues(last) {
		m.drains.ack = format.Acknowledgement{}
	}
	busy := m.fence.Update(view, m.hold.Deadline(), e.HasKeeper(now), now)
	m.drains.acknowledge(busy.Union(m.drains.postponed), now)
}
