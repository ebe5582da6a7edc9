package member

import (
	"time"

	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// firstPartialAfter is how long a drain may take before the member spends a
// Lease write on the partitions that are done. Most drains end sooner, and are
// acknowledged whole. The wait doubles each time, so a long drain costs few writes.
const firstPartialAfter = 250 * time.Millisecond

// drains tells the leader how far the member has got with the partitions that it must give up.
type drains struct {
	*self
	fence *fence.State

	// ack is what the next renewal will say of the current term's tables.
	ack format.Acknowledgement
	// A drain that began at drainingSince is acknowledged in part once it has
	// lasted partialAfter.
	drainingSince lease.Instant
	partialAfter  time.Duration
	// postponed are the partitions that the member goes on working in, although the table
	// says to drain them.
	postponed format.Set
}

func newDrains(s *self, f *fence.State) *drains {
	return &drains{self: s, fence: f}
}

// underWay reports whether a partition that the member must give up still has work.
func (d *drains) underWay() bool { return d.ack.Busy != (format.Set{}) }

// sent is called for each write that carries the acknowledgement. The next partial
// one then waits until the drain has lasted twice as long.
func (d *drains) sent(now lease.Instant) {
	d.partialAfter = max(d.partialAfter, 2*now.AtLeast(d.drainingSince))
}

// acknowledge notes which partitions still have work under the current table,
// although the member does not own them.
func (d *drains) acknowledge(busy format.Set, now lease.Instant) {
	sequence := d.environment.Data.Table.Sequence
	if busy == (format.Set{}) {
		d.ack = format.Acknowledgement{Applied: sequence}
		return
	}
	if d.ack.Busy == (format.Set{}) {
		d.drainingSince, d.partialAfter = now, firstPartialAfter
	}
	d.ack.Seen, d.ack.Busy = sequence, busy
}

// due reports whether the acknowledgement frees enough to be written at
// once. Otherwise it goes with the next renewal.
func (d *drains) due(own *roster.InstanceLease, term string, now lease.Instant) bool {
	s, _ := d.environment.Data.Table.AssignmentOf(d.id)
	remaining := d.ack.Remaining(s)
	freed := own.Acknowledged(term).Remaining(s).Without(remaining)
	return freed != (format.Set{}) && (remaining == (format.Set{}) || now.AtLeast(d.drainingSince) >= d.partialAfter)
}

// postpone decides in which of the unwanted partitions the member goes on working.
// Those are the ones that it owned until now, and that the table has marked as
// draining only to even out the shares. Nothing forces that move, so it waits until
// no reconcile runs in the partition, instead of cancelling one. It waits without limit: a
// reconcile may hang, and to drain its partition would leave the other objects there unserved.
func (d *drains) postpone(unwanted format.Set, now lease.Instant) {
	if postponed := d.fence.CloseWhenQuiet(unwanted); postponed != d.postponed {
		// A drain begins here, and is to be acknowledged as promptly as any other.
		d.postponed, d.drainingSince, d.partialAfter = postponed, now, firstPartialAfter
	}
}
