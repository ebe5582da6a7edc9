package sharding

import (
	"time"

	"envshard.dev/envshard/lease"
)

// activity is the work that is under way in each partition. It feeds the crash note
// and the measure of load. The gate's lock guards it.
type activity struct {
	note noteWriter
	// reconciles and writes count those in progress.
	reconciles, writes [partitionCount]int32
	// doubts has the time of each partition's last write whose outcome is unknown.
	doubts map[Partition]lease.Instant
	// worked adds up the time of the reconciles, as far as workedUntil on the monotonic clock.
	worked, workedUntil [partitionCount]time.Duration
	// changedAt is when a reconcile last began or ended, on that clock too.
	changedAt [partitionCount]time.Duration
}

func (a *activity) countReconcile(p Partition, delta int32, now lease.Instant) {
	a.addWork(p, now)
	a.reconciles[p], a.changedAt[p] = a.reconciles[p]+delta, now.Monotonic
	a.updateNote(p)
}

func (a *activity) countWrite(p Partition, delta int32) {
	a.writes[p] += delta
	a.updateNote(p)
}

// doubt must be called before the write is counted as over.
func (a *activity) doubt(p Partition, now lease.Instant) {
	if a.doubts == nil {
		a.doubts = map[Partition]lease.Instant{}
	}
	a.doubts[p] = now
}

// endDoubts forgets the writes that can no longer commit.
func (a *activity) endDoubts(after time.Duration, now lease.Instant) {
	for p, since := range a.doubts {
		if now.AtLeast(since) >= after {
			delete(a.doubts, p)
			a.updateNote(p)
		}
	}
}

func (a *activity) updateNote(p Partition) {
	_, inDoubt := a.doubts[p]
	a.note.mark(partitionsAt+int(p), inDoubt || a.reconciles[p] > 0 || a.writes[p] > 0)
}

func (a *activity) addWork(p Partition, now lease.Instant) {
	// Callers read the clock before they get the lock, so now may lie back a little.
	if passed := now.Monotonic - a.workedUntil[p]; passed > 0 {
		a.worked[p] += time.Duration(a.reconciles[p]) * passed
		a.workedUntil[p] = now.Monotonic
	}
}

// takeWork returns the time that was spent in each partition's reconciles since the last call.
// It leaves out one that is in the middle of a very long reconcile, which a move would cancel.
func (g *gate) takeWork(now lease.Instant) (worked [partitionCount]time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for p := range partitionCount {
		if g.addWork(Partition(p), now); now.Monotonic-g.changedAt[p] > loadSamples*g.duration {
			g.worked[p] = 0
		}
	}
	worked, g.worked = g.worked, worked
	return worked
}
