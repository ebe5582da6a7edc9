package member

import (
	"slices"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// endedTerms is how many ended terms a Lease remembers. A claim of an older
// one is still void, after the wait for an unknown term.
const endedTerms = 8

// takeOver ends the terms of the absent environments whose objects we need.
func (t *tasks) takeOver(now lease.Instant) {
	for _, task := range t.pending {
		if task.Kind != decision.EndTerm {
			continue
		}
		e := t.roster.Environment(task.Environment)
		// A dead instance could wake up and renew, so the term may end only once every
		// instance in the table is revoked or released. A new instance can work only
		// after a write to the table, and that write makes the compare-and-swap below
		// fail.
		if t.outbox.revokeDead(e, t.id, "its objects are routed elsewhere", now) || e.Occupied(now) {
			continue
		}
		next := e.Data
		next.Format, next.Term, next.Table = format.Version, "", format.Table{}
		next.Takeovers = min(max(next.Takeovers, 0), endedTerms) + 1
		if e.Data.Term != "" {
			next.Ended = slices.Concat([]string{e.Data.Term}, next.Ended[:min(len(next.Ended), endedTerms-1)])
		}
		t.outbox.send(Write{
			Request: lease.Request{Record: e.Rewritten("", next)},
			Reason:  "the environment is absent, and has an object that is routed here", purpose: toTakeOver, from: e.Name,
		}, now)
	}
}
