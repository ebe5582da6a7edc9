package member

import (
	"time"

	"envshard.dev/envshard/lease"
)

// SleepAfterStep is how long [Member.Run] would wait for the next step.
func (m *Member) SleepAfterStep(now lease.Instant) time.Duration { return m.sleepAfterStep(now) }

// Woken takes a request for a step, as [Member.Run] would, and reports whether there was one.
func (m *Member) Woken() bool {
	select {
	case <-m.wakeups:
		return true
	default:
		return false
	}
}
