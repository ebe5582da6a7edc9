package sharding

import (
	"time"

	"envshard.dev/envshard/lease"
)

// firstPartialAfter is how long a drain may take before the member spends a
// Lease write on the partitions that are done. Most drains end sooner, and are
// acknowledged whole. The wait doubles each time, so a long drain costs few writes.
const firstPartialAfter = 250 * time.Millisecond

// An acknowledgement tells the leader how far an instance has got with the
// partitions that it must give up. The numbers are sequence numbers of tables.
type acknowledgement struct {
	// Applied is the last table under which nothing runs in any of them.
	Applied uint64 `json:"applied,omitempty"`
	// Under the table Seen, nothing runs in any of them except those in Busy. Both
	// are zero unless a drain is under way.
	Seen uint64 `json:"seen,omitempty"`
	Busy Set    `json:"busy,omitzero"`
}

// remaining returns the partitions that an instance must give up and may still be
// working in. What was said of a table before DrainAt counts for nothing: the
// instance did not know of this drain then.
func (a acknowledgement) remaining(s assignment) Set {
	switch {
	case a.Applied >= s.DrainAt:
		return Set{}
	case a.Seen >= s.DrainAt:
		return s.Draining.without(a.Busy.Complement())
	default:
		return s.Draining
	}
}

// acknowledged returns what the instance has said of the tables of a term.
func (i *instance) acknowledged(term string) acknowledgement {
	if i.record.Term != term {
		return acknowledgement{}
	}
	return i.record.acknowledgement
}

// acknowledge notes which partitions still have work under the current table,
// although the member does not own them.
func (m *Member) acknowledge(busy Set, now lease.Instant) {
	sequence := m.ownEnvironment().record.Table.Sequence
	if busy == (Set{}) {
		m.ack = acknowledgement{Applied: sequence}
		return
	}
	if m.ack.Busy == (Set{}) {
		m.drainingSince, m.partialAfter = now, firstPartialAfter
	}
	m.ack.Seen, m.ack.Busy = sequence, busy
}

// ackDue reports whether the acknowledgement frees enough to be written at
// once. Otherwise it goes with the next renewal.
func (m *Member) ackDue(own *instance, now lease.Instant) bool {
	s, _ := m.ownEnvironment().record.Table.assignmentOf(m.id)
	remaining := m.ack.remaining(s)
	freed := own.acknowledged(m.view.term).remaining(s).without(remaining)
	return freed != (Set{}) && (remaining == (Set{}) || now.AtLeast(m.drainingSince) >= m.partialAfter)
}
