package sharding

import (
	"slices"

	"envshard.dev/envshard/lease"
)

// endedTerms is how many ended terms a Lease remembers. A claim of an older
// one is still void, after the wait for an unknown term.
const endedTerms = 8

// takeOver ends the terms of the absent environments whose objects we need.
func (m *Member) takeOver(now lease.Instant) {
	for _, task := range m.tasks {
		if task.kind != endTerm {
			continue
		}
		e := m.roster.environment(task.Environment)
		// A dead instance could wake up and renew, so the term may end only once every
		// instance in the table is revoked or released. A new instance can work only
		// after a write to the table, and that write makes the compare-and-swap below
		// fail.
		if m.revokeDead(e, "its objects are routed elsewhere", now) || e.occupied(now) {
			continue
		}
		next := e.record
		next.Format, next.Term, next.Table = format, "", table{}
		next.Takeovers = min(max(next.Takeovers, 0), endedTerms) + 1
		if e.record.Term != "" {
			next.Ended = slices.Concat([]string{e.record.Term}, next.Ended[:min(len(next.Ended), endedTerms-1)])
		}
		m.outbox.send(Write{
			Request: lease.Request{Record: e.rewritten("", next)},
			Reason:  "the environment is absent, and has an object that is routed here", purpose: toTakeOver, from: e.name,
		}, now)
	}
}

// occupied reports whether any instance in the table may still be at work, because
// its Lease is not yet free.
func (e *environment) occupied(now lease.Instant) bool {
	return slices.ContainsFunc(e.instances, func(i *instance) bool { return e.inTable(i) && i.State(now) != lease.Free })
}

// revokeDead empties the holder of every dead Lease in an environment, on the
// very version that was seen to be dead. It reports whether there was one.
func (m *Member) revokeDead(e *environment, reason string, now lease.Instant) (found bool) {
	for _, i := range e.instances {
		if i.State(now) == lease.Dead && i.id != m.id {
			record, _ := i.Record()
			record.Holder = ""
			m.outbox.send(Write{Request: lease.Request{Record: record}, Reason: "revoked: " + reason, purpose: toMaintain}, now)
			found = true
		}
	}
	return found
}
