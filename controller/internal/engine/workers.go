package engine

import (
	"time"

	"envshard.dev/envshard/lease"
)

const (
	// stuckAfter is the least number of lease durations after which a controller is stuck.
	stuckAfter = 3
	// slownessMemory spans a daily job. Without an end, one long outage would hide every later hang.
	slownessMemory = 25 * time.Hour
)

// Workers follows the workers of one controller. It is not safe for concurrent use.
type Workers struct {
	// Count is how many the controller has.
	Count int

	running int
	// worked adds up their time since the last sample, as far as workedUntil.
	worked, workedUntil, sampledAt time.Duration
	// blocked says that at every sample since blockedAt, requests were waiting for workers
	// that had not finished a reconcile. longest is the longest such time that had an end,
	// and slowAt is when one of at least half its length last ended.
	blocked                    bool
	blockedAt, longest, slowAt time.Duration
}

// Begin notes the start of a reconcile.
func (w *Workers) Begin(now lease.Instant) {
	w.addWork(now)
	w.running++
}

// End notes its end.
func (w *Workers) End(now lease.Instant) {
	w.addWork(now)
	if w.running--; w.blocked {
		took := now.Monotonic - w.blockedAt
		if w.blocked = false; 2*took >= w.longest {
			w.longest, w.slowAt = max(w.longest, took), now.Monotonic
		}
	}
}

func (w *Workers) addWork(now lease.Instant) {
	if passed := now.Monotonic - w.workedUntil; passed > 0 {
		w.worked, w.workedUntil = w.worked+time.Duration(w.running)*passed, now.Monotonic
	}
}

// Sample returns the part of the time since the last sample for which the workers were
// busy, and whether the controller is stuck: requests wait, and no reconcile ends.
//
// A long reconcile looks the same until it ends. So a controller that has been blocked
// and has gone on is only slow, and may be blocked for twice as long for a day.
func (w *Workers) Sample(waiting bool, leaseDuration time.Duration, now lease.Instant) (utilization float64, stuck bool) {
	w.addWork(now)
	if passed := now.Monotonic - w.sampledAt; passed > 0 {
		utilization = min(1, float64(w.worked)/float64(passed)/float64(max(w.Count, 1)))
	}
	w.worked, w.sampledAt = 0, now.Monotonic
	blocked := waiting && w.running >= max(w.Count, 1)
	if blocked && !w.blocked {
		if w.blockedAt = now.Monotonic; w.blockedAt-w.slowAt > slownessMemory {
			w.longest = 0
		}
	}
	w.blocked = blocked
	return utilization, blocked && now.Monotonic-w.blockedAt >= max(stuckAfter*leaseDuration, 2*w.longest)
}
