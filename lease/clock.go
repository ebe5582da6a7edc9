package lease

import "time"

// An Instant is a reading of both of a process's clocks. Neither is enough
// alone: the monotonic one stops while a laptop sleeps, and the wall clock can
// be set back. Only differences between readings of one [Clock] mean anything.
type Instant struct {
	Monotonic, Wall time.Duration
}

// AtMost is an upper bound on the time since earlier. A holder counts with it.
func (i Instant) AtMost(earlier Instant) time.Duration {
	return max(i.Monotonic-earlier.Monotonic, i.Wall-earlier.Wall)
}

// AtLeast is a lower bound on the time since earlier. Whoever waits for
// somebody else's time to run out counts with it.
func (i Instant) AtLeast(earlier Instant) time.Duration {
	return i.Monotonic - earlier.Monotonic
}

// A Clock tells the time.
type Clock func() Instant

// SystemClock returns a Clock that reads this machine's clocks.
func SystemClock() Clock {
	origin := time.Now()
	return func() Instant {
		now := time.Now()
		return Instant{Monotonic: now.Sub(origin), Wall: time.Duration(now.UnixNano())}
	}
}
