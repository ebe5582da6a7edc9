package member

import (
	"slices"
	"time"

	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// maxIdleTicks bounds a sleep, so that an idle member wakes once between two
// renewals. There are two reasons not to sleep through to the next renewal.
// A timer stands still while a laptop is suspended, and only a step sees that
// the wall clock has passed the deadline. And [fence.LongestStep] is only 25 ticks.
const maxIdleTicks = 13

// sleepAfterStep returns how long [Member.Run] may wait for the next step, if
// no event, answer or wake-up comes first.
//
// While anything is under way, that is one tick, which spares each timeout a
// timer of its own. An idle member skips the ticks at which a step would find
// nothing to do, because waking the process costs far more than the step.
func (m *Member) sleepAfterStep(now lease.Instant) time.Duration {
	tick := m.tick()
	if m.phase != working || len(m.outbox.pending) > 0 || m.observer.awaited != 0 || len(m.tasks.pending) > 0 || m.drains.underWay() || m.fence.HasTimeouts() || m.mailbox.hasWaiting() {
		return tick
	}
	sleep := tick
	for sleep < maxIdleTicks*tick && !m.dueWithin(sleep, now) {
		sleep += tick
	}
	return sleep
}

// dueWithin reports whether the member must renew within d, or anybody's Lease
// runs out by then.
func (m *Member) dueWithin(d time.Duration, now lease.Instant) bool {
	then := lease.Instant{Monotonic: now.Monotonic + d, Wall: now.Wall + d}
	return m.hold.Due(then) || slices.ContainsFunc(m.roster.All(), func(e *roster.EnvironmentLease) bool {
		return slices.ContainsFunc(e.Instances, func(i *roster.InstanceLease) bool { return i.State(then) != i.State(now) })
	})
}
