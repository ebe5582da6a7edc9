package crash

import (
	"time"

	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// A crashLoopDelay keeps partitions from an instance in a crash loop, which would leave them
// unserved at each crash. Nothing in a Lease links a process to the one before it.
// So after early crashes, every newcomer must outlive the last that crashed.
type crashLoopDelay struct {
	length time.Duration
	// crashedAt is the time of the last early crash, or nil.
	crashedAt *lease.Instant
}

func (p *crashLoopDelay) crashed(lifetime, duration time.Duration, now lease.Instant) {
	if lifetime >= roster.StableAfter*duration {
		return
	}
	// A single crash does not count as a loop, unless it came within a lease duration of the start.
	if again := p.recent(duration, now); again || lifetime < duration {
		p.length = lifetime + duration
	} else {
		p.length = 0
	}
	p.crashedAt = new(now)
}

func (p *crashLoopDelay) recent(duration time.Duration, now lease.Instant) bool {
	return p.crashedAt != nil && now.AtLeast(*p.crashedAt) < roster.CrashMemory*duration
}

// TooYoung reports whether an instance that has no partitions must wait for any, because
// it has yet to outlive the last one that crashed.
func (d *Detector) TooYoung(i *roster.InstanceLease, now lease.Instant) bool {
	return i.JoinedAt != nil && d.loop.recent(d.leaseDuration, now) && i.LastRenewedAt.AtLeast(*i.JoinedAt) < d.loop.length
}
