package sharding

import (
	"cmp"
	"slices"
)

// A candidate is what the planner knows of an instance whose Lease is not free.
type candidate struct {
	id           string
	leaseSeconds int32
	// eligible says that it may have partitions.
	eligible bool
	// ack is what it has said of this term's tables.
	ack acknowledgement
}

// countTolerance is how many idle partitions an instance may have too many while others
// are busy. Which ones count as idle changes with every estimate of the load.
const countTolerance = 16

// plan takes one step towards an even spread over the eligible instances, first of the
// load and then of the number of partitions, and moves as few as it can. A partition
// moves in two steps: first it is marked as draining, and once its owner has
// acknowledged that, it is given away. An instance that is no candidate has stopped,
// so its partitions are given away at once. plan returns the same sequence number
// if there is nothing to do.
func plan(current table, candidates []candidate, l *load) table {
	next := table{Sequence: current.Sequence + 1}
	// eligible has indexes into next.Assignments, and held the partitions of each.
	var eligible []int
	var held []Set
	unassigned := Set{}.Complement()
	for _, instance := range candidates {
		s, assigned := current.assignmentOf(instance.id)
		if !assigned && !instance.eligible {
			continue
		}
		s.ID, s.LeaseSeconds = instance.id, instance.leaseSeconds
		if s.Draining = instance.ack.remaining(s); s.Draining == (Set{}) {
			s.DrainAt = 0
		}
		if unassigned = unassigned.without(s.Partitions).without(s.Draining); instance.eligible {
			eligible, held = append(eligible, len(next.Assignments)), append(held, s.Partitions)
		} else {
			s.keepOnly(Set{}, next.Sequence)
		}
		next.Assignments = append(next.Assignments, s)
	}

	var busy Set
	spare := 0
	if l != nil {
		if busy = l.busy; empty(held) == 0 {
			spare = countTolerance
		}
	}
	wanted := l.spread(held)
	for n, share := range idleShares(held, wanted, partitionCount-busy.Len()) {
		s, idle := &next.Assignments[eligible[n]], held[n].without(busy)
		if idle.Len() > share+spare {
			idle = idle.first(share)
		}
		s.keepOnly(wanted[n].union(idle), next.Sequence)
		granted := unassigned.without(busy).first(max(0, share-idle.Len())).union(unassigned.without(wanted[n].Complement()))
		s.Partitions, unassigned = s.Partitions.union(granted), unassigned.without(granted)
	}
	if slices.Equal(next.Assignments, current.Assignments) {
		return current
	}
	return next
}

// keepOnly marks the other partitions as draining.
func (s *assignment) keepOnly(kept Set, sequence uint64) {
	if excess := s.Partitions.without(kept); excess != (Set{}) {
		s.Partitions, s.Draining, s.DrainAt = s.Partitions.without(excess), s.Draining.union(excess), sequence
	}
}

// idleShares says how many of the idle partitions each instance is to have besides its busy ones.
func idleShares(held, busy []Set, idle int) []int {
	// They rarely divide evenly. The larger shares go to the instances that have the
	// most already, so that fewer partitions move.
	order, shares := make([]int, len(held)), make([]int, len(held))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(held[b].Len(), held[a].Len()) })
	for count := 0; idle > 0 && len(held) > 0; count++ {
		for _, i := range order {
			if idle > 0 && busy[i].Len() <= count {
				shares[i]++
				idle--
			}
		}
	}
	return shares
}
