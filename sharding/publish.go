package sharding

import (
	"fmt"
	"slices"

	"envshard.dev/envshard/lease"
)

// publish gives the gate the deadline and the view together, so that work
// never runs on a deadline that is newer than its view.
func (m *Member) publish(now lease.Instant) {
	e, last := m.ownEnvironment(), m.view
	s := m.roster.viewState(m.config.Environment, m.config.Profile)
	s.id, s.valid, s.defaultEnvironment = m.id, m.hold.Deadline().Left(now) > 0, m.defaultEnvironment(now)
	var unwanted Set
	if s.term != "" && (m.phase == working || m.phase == leaving) {
		own, _ := e.record.Table.assignmentOf(m.id)
		// A dead leader's own writes may be on their way. So its successor moves partitions
		// at once, but does no other work of a leader until that Lease has run out.
		s.leader = e.lease.Holder == m.id && (last.leader || !e.awaitsDead(now))
		s.follower, s.retained = e.lease.Holder != m.id && e.lease.Holder != "" && own.ID != "", own.Partitions.union(own.Draining)
		if m.phase == working {
			s.working, s.owned, s.moving = true, own.Partitions, e.moving()
			if s.id == last.id && s.term == last.term {
				unwanted = own.Draining.without(last.owned.Complement())
			}
		}
	}
	m.postpone(unwanted, now)
	s.owned, s.moving = s.owned.union(m.postponed), s.moving.without(m.postponed)
	m.environments, m.loans = m.roster.appendEnvironments(m.environments[:0], m.loans[:0], last, now)
	canary, pauses := m.roster.canaryInEffect(s.defaultEnvironment, now), m.roster.pausesInEffect(now)

	// A finished task always makes a new view, even an equal one, so that the
	// objects which waited for the task are decided again.
	if s != last.viewState || len(m.finishedTasks) > 0 || !slices.Equal(m.loans, last.loans) || !slices.Equal(e.record.Suspects, last.suspects) ||
		!slices.EqualFunc(m.environments, last.environments, environmentView.equal) || !canary.equal(&last.canary) || !pauses.equal(last.pauses) {
		m.view = &View{viewState: s, environments: slices.Clone(m.environments), loans: slices.Clone(m.loans), void: m.void, suspects: e.record.Suspects, canary: canary, pauses: pauses}
		m.voidShared = true
		m.numberTenures(last)
	}
	if !m.view.continues(last) {
		m.ack = acknowledgement{}
	}
	m.acknowledge(m.gate.update(m.view, m.hold.Deadline(), e.hasKeeper(now), m.finishedTasks, now).union(m.postponed), now)
	m.finishedTasks = m.finishedTasks[:0]
}

func (e *environment) moving() Set {
	var settled Set
	for _, a := range e.record.Table.Assignments {
		if i := e.instance(a.ID); i != nil && i.record.Role == Working {
			settled = settled.union(a.Partitions)
		}
	}
	return settled.Complement()
}

// coldTenure is the tenure of a cold start: see [View.Tenure].
const coldTenure = 1

// numberTenures fills in the tenures of a new view. A partition that the member
// has owned without a break keeps its number, and the others get a new one.
func (m *Member) numberTenures(last *View) {
	m.tenures++
	next := m.tenures
	if m.coldStart == (tableVersion{m.view.term, m.ownEnvironment().record.Table.Sequence}) {
		next = coldTenure
	}
	for p := range m.view.owned.All() {
		m.coldStart = tableVersion{}
		if m.view.tenures[p] = last.tenures[p]; last.tenures[p] == 0 || !m.view.continues(last) {
			m.view.tenures[p] = next
		}
	}
}

// continues reports whether two views have the same identity and term. If not,
// others may have worked on any partition in between, whatever the table says.
func (v *View) continues(last *View) bool { return v.id == last.id && v.term == last.term }

// newProblems returns what is wrong with the Leases, each problem once for as
// long as it lasts.
func (m *Member) newProblems() (problems []error) {
	var current map[string]string
	note := func(name string, problem error) {
		if current == nil {
			current = map[string]string{}
		}
		if current[name] = problem.Error(); m.reported[name] != current[name] {
			problems = append(problems, fmt.Errorf("cannot read Lease %s/%s: %w", m.config.LeaseNamespace, name, problem))
		}
	}
	if p := &m.roster.pauses; p.unreadable != nil {
		note(p.lease.Name, p.unreadable)
	}
	if c := &m.roster.canary; c.unreadable != nil {
		note(c.lease.Name, c.unreadable)
	}
	for _, e := range m.roster.environments {
		if e.unreadable != nil {
			note(e.lease.Name, e.unreadable)
		}
		for _, i := range e.instances {
			if record, exists := i.Record(); exists && i.unreadable != nil {
				note(record.Name, i.unreadable)
			}
		}
	}
	m.reported = current
	return problems
}
