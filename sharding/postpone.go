package sharding

import "envshard.dev/envshard/lease"

// postpone decides in which of the unwanted partitions the member goes on working.
// Those are the ones that it owned until now, and that the table has marked as
// draining only to even out the shares. Nothing forces that move, so it waits until
// no reconcile runs in the partition, instead of cancelling one. It waits without limit: a
// reconcile may hang, and to drain its partition would leave the other objects there unserved.
func (m *Member) postpone(unwanted Set, now lease.Instant) {
	if postponed := m.gate.closeWhenQuiet(unwanted); postponed != m.postponed {
		// A drain begins here, and is to be acknowledged as promptly as any other.
		m.postponed, m.drainingSince, m.partialAfter = postponed, now, firstPartialAfter
	}
}

// closeWhenQuiet lets no reconcile begin in these partitions from the moment that
// none runs there. It returns those in which one runs now.
func (g *gate) closeWhenQuiet(partitions Set) (running Set) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closing = partitions
	for p := range partitions.All() {
		if g.reconciles[p] > 0 {
			running.add(p)
		}
	}
	return running
}

// closed reports whether a partition has had its quiet moment, so that the member's
// next step will drain it. It needs the lock.
func (g *gate) closed(p Partition) bool { return g.reconciles[p] == 0 && g.closing.Has(p) }
