package member

import (
	"slices"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// If every instance heard every renewal, traffic would grow with the square of their number. So in
// a large environment only a few watchers hear them all: the leader, and those next in the table.
//
// The other instances narrow their watch, so that it leaves out the Leases that are marked as quiet.
// An instance marks its Lease while that has nothing for them. The leader never does, and its
// renewals vouch for the quiet instances in its table. A member that misses them widens its watch again.
//
// A narrow member takes every quiet instance for alive, and never leads. That can delay a
// takeover, if the watchers all die at once, but it cannot cause one.

const (
	// defaultWatchers counts the leader.
	defaultWatchers = 3
	// stayWideFor is for how many lease durations a member keeps a wide watch after it missed
	// a leader's renewal. Each change of the watch costs a list.
	stayWideFor = 3
)

// narrowing decides which Leases the member watches, and whether its own is quiet.
type narrowing struct {
	*self

	// asked is the last [Output.NarrowTo].
	asked string
	// missedAt is when the member last missed a leader's renewals, or nil.
	missedAt *lease.Instant
}

// update asks for another watch if the member needs one.
func (n *narrowing) update(out *Output, now lease.Instant) {
	if n.inCrowd() {
		if own := n.environment; leaderSilent(own, now) || slices.ContainsFunc(n.roster.All(), func(e *roster.EnvironmentLease) bool { return leaderSilent(e, now) && e.HasQuiet() }) {
			n.missedAt = new(now)
		}
		if (n.missedAt == nil || now.AtLeast(*n.missedAt) >= stayWideFor*n.config.LeaseDuration) && !n.isWatcher(now) {
			out.NarrowTo = n.leaseName
		}
	}
	out.Reconnect, n.asked = out.Reconnect || out.NarrowTo != n.asked, out.NarrowTo
}

// inCrowd reports whether the member works under another leader, in an environment with so
// many instances that the watchers are at most half of them.
func (n *narrowing) inCrowd() bool {
	e := n.environment
	if n.phase != working || e.Lease.Holder == n.id || len(e.Data.Table.Assignments) < 2*n.config.Watchers {
		return false
	}
	_, assigned := e.Data.Table.AssignmentOf(n.id)
	return assigned
}

// leaderSilent reports whether a leader has missed a renewal, which is due four times in a duration.
func leaderSilent(e *roster.EnvironmentLease, now lease.Instant) bool {
	leader := e.Instance(e.Lease.Holder)
	if leader == nil {
		return true
	}
	record, _ := leader.Record()
	return leader.Silence(now) >= record.Duration*4/10
}

// isWatcher reports whether fewer than the watchers are fit to lead, and come before the member.
func (n *narrowing) isWatcher(now lease.Instant) bool {
	e, before := n.environment, 0
	count := func(id string) {
		if i := e.Instance(id); i != nil && i.Data.Role == format.Working && i.CrashNote == nil && i.State(now) == liveness.Live {
			before++
		}
	}
	count(e.Lease.Holder)
	for _, a := range e.Data.Table.Assignments {
		if a.ID == n.id || before >= n.config.Watchers {
			break
		}
		if a.ID != e.Lease.Holder {
			count(a.ID)
		}
	}
	return before < n.config.Watchers
}

// quiet reports whether the member's next renewal is for the watchers alone. The others go by
// the last one that they heard, so they must also hear the first that has nothing more for them.
func (n *narrowing) quiet(next, stored *format.InstanceRecord) bool {
	return n.inCrowd() && !concernsAll(next) && !concernsAll(stored)
}

// concernsAll reports whether a record has something that instances other than a leader act on.
func concernsAll(r *format.InstanceRecord) bool {
	return r.Role != format.Working || r.Reserved != "" || r.Impaired != "" || len(r.Requests) > 0 || len(r.Finishing) > 0
}
