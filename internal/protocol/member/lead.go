package member

import (
	"errors"
	"slices"

	"envshard.dev/envshard/internal/protocol/crash"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/planner"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// A leader keeps the environment's Lease, when the member leads. All that it remembers is in that Lease.
type leader struct {
	*self
	outbox  *outbox
	views   *decision.Builder
	crashes *crash.Detector
	load    *loadMeter
}

func newLeader(s *self, out *outbox, views *decision.Builder, crashes *crash.Detector, load *loadMeter) *leader {
	return &leader{self: s, outbox: out, views: views, crashes: crashes, load: load}
}

// lead writes the environment's Lease: its leader, term and table. Every write
// is a compare-and-swap, so it does no harm if several believe that they lead.
func (l *leader) lead(now lease.Instant) {
	e := l.environment
	leads := e.Lease.Holder == l.id && e.Data.Term != ""
	if !leads && !l.mayLead(e, now) {
		return
	}
	// A dead instance's partitions are free only once it is revoked.
	if l.outbox.revokeDead(e, l.id, "it stopped renewing its Lease", now) || l.outbox.busy(e.Lease) {
		return
	}

	next := e.Data
	next.Format, next.Profile = format.Version, succeeding(l.profile.Load(), &e.Data.Profile, l.views.Last().DefaultEnvironment())
	// Two ways to partition would give one object to two instances, so the
	// way changes only when nobody is left who uses the old one.
	if e.Occupied(now) {
		next.Profile.ByNamespace = e.Data.Profile.ByNamespace
	}
	if l.phase == working && now.AtLeast(l.since) >= roster.StableAfter*l.config.LeaseDuration {
		next.Takeovers = 0
	}
	rules := planner.Rules{ByNamespace: next.Profile.ByNamespace, LeaseDuration: l.config.LeaseDuration, TooYoung: l.crashes.TooYoung}
	next.Table = planner.Plan(next.Table, planner.Candidates(e, rules, now), l.load.history.Estimate())
	// A member that gets no partitions must not take the lead. Its peers would replace a leader
	// that is not in the table, without waiting for it to hear of that.
	if _, assigned := next.Table.AssignmentOf(l.id); !leads && !assigned {
		return
	}
	next.Suspects = crash.NextSuspects(e, next.Table)
	next.Drained = slices.DeleteFunc(slices.Clone(next.Drained), func(id string) bool { return e.Instance(id) == nil })

	write := Write{purpose: toMovePartitions}
	switch {
	case next.Term == "":
		next.Term = l.roster.NamespaceHash() + "-" + l.config.NewToken()
		write.Reason = "the environment begins a term"
	case next.Table.Sequence != e.Data.Table.Sequence:
		write.Reason = moveReason(e.Data.Table, next.Table)
	case !leads:
		write.purpose, write.Reason = toMaintain, "the environment has no leader"
	case next.Takeovers != e.Data.Takeovers:
		write.purpose, write.Reason = toMaintain, "the environment has been steady"
	case !sameWork(&next.Profile, &e.Data.Profile):
		write.purpose, write.Reason = toMaintain, "the leader's controllers or its default environment have changed"
	case !slices.Equal(next.Suspects, e.Data.Suspects):
		write.purpose, write.Reason = toMaintain, "a suspect was cleared"
	default:
		return
	}
	write.Record = e.Rewritten(l.id, next)
	l.outbox.send(write, now)
}

// mayLead reports whether a member that does not lead may try to: it is known to
// be working, and the environment has no leader that could still be at work.
func (l *leader) mayLead(e *roster.EnvironmentLease, now lease.Instant) bool {
	if l.phase != working || l.ownInstance().Data.Role != format.Working {
		return false
	}
	if errors.Is(e.Unreadable, format.ErrNewerFormat) {
		// A newer release wrote the environment's Lease. Overwrite it only after a
		// roll-back, when no instance of that release is left.
		return !slices.ContainsFunc(e.Instances, func(i *roster.InstanceLease) bool {
			state := i.State(now)
			return (errors.Is(i.Unreadable, format.ErrNewerFormat) || (i.ID == e.Lease.Holder && i.ID != l.id)) && (state == liveness.Live || state == liveness.Vanished)
		})
	}
	leader := e.Instance(e.Lease.Holder)
	if e.Data.Term == "" || leader == nil || leader.CrashNote != nil || !e.InTable(leader) {
		return true
	}
	state := leader.State(now)
	return state == liveness.Dead || state == liveness.Free
}

func moveReason(from, to format.Table) string {
	missingFrom := func(t format.Table) func(format.Assignment) bool {
		return func(s format.Assignment) bool { _, assigned := t.AssignmentOf(s.ID); return !assigned }
	}
	switch {
	case slices.ContainsFunc(from.Assignments, missingFrom(to)):
		return "an instance has gone"
	case slices.ContainsFunc(to.Assignments, missingFrom(from)):
		return "an instance has joined"
	case slices.ContainsFunc(to.Assignments, func(s format.Assignment) bool { return s.DrainAt == to.Sequence }):
		return "an instance must give up partitions"
	case slices.EqualFunc(from.Assignments, to.Assignments, func(a, b format.Assignment) bool { return a.Partitions == b.Partitions && a.Draining == b.Draining }):
		return "an instance's lease duration has changed"
	default:
		return "a drain was acknowledged"
	}
}
