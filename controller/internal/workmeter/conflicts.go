package workmeter

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
)

const (
	// leastConflicts among an object's last 32 writes are needed before most of them count as many.
	leastConflicts = 5
	// conflictMemory is for how many lease durations an object's last conflict counts.
	conflictMemory = 6
	// maxConflicts bounds the objects that are followed.
	maxConflicts = 4096
)

// conflicts are an object's writes, from its first conflict on.
//
// Package marks also remembers conflicts, and the two cannot be one. It must hear of every 409,
// also outside a reconcile, because an event depends on it. These are figures, and may be dropped.
type conflicts struct {
	// outcomes has a bit for each of the last 32 writes, with the latest lowest. It is set for a conflict.
	outcomes uint32
	writes   int
	// first and last are the times of conflicts.
	first, last time.Duration
}

// Wrote counts a write to target by a reconcile of subject.
func (m *Meter) Wrote(subject, target Object, conflict bool, now time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	counts := format.Counts{Writes: 1}
	c, known := m.conflicts[target]
	c.outcomes, c.writes = c.outcomes<<1, min(c.writes+1, 32)
	if conflict {
		if counts.Conflicts, c.outcomes, c.last = 1, c.outcomes|1, now; !known {
			c.first = now
		}
	}
	m.add(subject, counts)
	if known || (conflict && len(m.conflicts) < maxConflicts) {
		if m.conflicts == nil {
			m.conflicts = map[Object]conflicts{}
		}
		m.conflicts[target] = c
	}
}

// conflicted returns a few of the objects whose writes mostly conflict, and how many more there are.
func (m *Meter) conflicted(leaseDuration, now time.Duration) (worst []format.ObjectCounts, more int) {
	var rows []row
	for o, c := range m.conflicts {
		memory := conflictMemory * leaseDuration
		if c.outcomes&1 != 0 {
			// Nothing has got through since. The next retry comes after as long as all before it took.
			memory = max(memory, min(2*(c.last-c.first), longestBackoff))
		}
		if n := bits.OnesCount32(c.outcomes); now-c.last > memory {
			delete(m.conflicts, o)
		} else if n >= leastConflicts && 2*n > c.writes {
			rows = append(rows, row{Object: o, Counts: format.Counts{Writes: int64(c.writes), Conflicts: int64(n)}})
		}
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Or(cmp.Compare(b.Conflicts, a.Conflicts), a.compare(b.Object)) })
	for _, r := range rows[:min(listed, len(rows))] {
		worst = append(worst, r.with(r.Counts))
	}
	return worst, len(rows) - len(worst)
}
