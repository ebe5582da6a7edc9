package fence

import (
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// activity is the work that is under way in each partition. It feeds the crash note
// and the measure of load. The fence's lock guards it.
type activity struct {
	note format.CrashNoteWriter
	// reconciles and writes count those in progress.
	reconciles, writes [format.PartitionCount]int32
	// unknownWrites has the time of each partition's last write whose outcome is unknown.
	unknownWrites map[format.Partition]lease.Instant
	// worked adds up the time of the reconciles, as far as workedUntil on the monotonic clock.
	worked, workedUntil [format.PartitionCount]time.Duration
	// changedAt is when a reconcile last began or ended, on that clock too.
	changedAt [format.PartitionCount]time.Duration

	// leaderWork counts the leader's reconciles, and the writes that belong to no partition and so
	// may be a leader's. unknownLeaderWrite is nil unless the outcome of such a write is unknown.
	leaderWork         int
	unknownLeaderWrite *lease.Instant
}

func (w *activity) countLeaderWork(delta int) {
	w.leaderWork += delta
	w.note.MarkLeaderBusy(w.leaderWork > 0 || w.unknownLeaderWrite != nil)
}

func (w *activity) countReconcile(p format.Partition, delta int32, now lease.Instant) {
	w.addWork(p, now)
	w.reconciles[p], w.changedAt[p] = w.reconciles[p]+delta, now.Monotonic
	w.updateNote(p)
}

func (w *activity) countWrite(p format.Partition, delta int32) {
	w.writes[p] += delta
	w.updateNote(p)
}

// noteUnknownWrite notes a write whose outcome is unknown. It must be called before the write is counted as over.
func (w *activity) noteUnknownWrite(p format.Partition, now lease.Instant) {
	if w.unknownWrites == nil {
		w.unknownWrites = map[format.Partition]lease.Instant{}
	}
	w.unknownWrites[p] = now
}

// forgetUnknownWrites forgets the writes that can no longer commit.
func (w *activity) forgetUnknownWrites(after time.Duration, now lease.Instant) {
	for p, since := range w.unknownWrites {
		if now.AtLeast(since) >= after {
			delete(w.unknownWrites, p)
			w.updateNote(p)
		}
	}
	if since := w.unknownLeaderWrite; since != nil && now.AtLeast(*since) >= after {
		w.unknownLeaderWrite = nil
		w.countLeaderWork(0)
	}
}

func (w *activity) updateNote(p format.Partition) {
	_, inDoubt := w.unknownWrites[p]
	w.note.MarkBusy(p, inDoubt || w.reconciles[p] > 0 || w.writes[p] > 0)
}

func (w *activity) addWork(p format.Partition, now lease.Instant) {
	// Callers read the clock before they get the lock, so now may lie back a little.
	if passed := now.Monotonic - w.workedUntil[p]; passed > 0 {
		w.worked[p] += time.Duration(w.reconciles[p]) * passed
		w.workedUntil[p] = now.Monotonic
	}
}

// TakeWork returns the time that was spent in each partition's reconciles since the last call.
// It leaves out a partition in which no reconcile has begun or ended for longest, since that cannot move.
func (s *State) TakeWork(longest time.Duration, now lease.Instant) (worked [format.PartitionCount]time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for p := range format.PartitionCount {
		if s.addWork(format.Partition(p), now); now.Monotonic-s.changedAt[p] > longest {
			s.worked[p] = 0
		}
	}
	worked, s.worked = s.worked, worked
	return worked
}
