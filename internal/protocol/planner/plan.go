package planner

import (
	"cmp"
	"slices"

	"envshard.dev/envshard/internal/protocol/format"
)

// A Candidate is what the planner knows of an instance whose Lease is not free.
type Candidate struct {
	ID           string
	LeaseSeconds int32
	// Eligible says that it may have partitions.
	Eligible bool
	// Ack is what it has said of this term's tables.
	Ack format.Acknowledgement
}

// countTolerance is how many idle partitions an instance may have too many while others
// are busy. Which ones count as idle changes with every estimate of the load.
const countTolerance = 16

// Plan takes one step towards an even spread over the eligible instances, first of the
// load and then of the number of partitions, and moves as few as it can. A partition
// moves in two steps: first it is marked as draining, and once its owner has
// acknowledged that, it is given away. An instance that is no candidate has stopped,
// so its partitions are given away at once. Plan returns the same sequence number
// if there is nothing to do.
func Plan(current format.Table, candidates []Candidate, l *Load) format.Table {
	next := format.Table{Sequence: current.Sequence + 1}
	// eligible has indexes into next.Assignments, and held the partitions of each.
	var eligible []int
	var held []format.Set
	unassigned := format.Set{}.Complement()
	for _, instance := range candidates {
		s, assigned := current.AssignmentOf(instance.ID)
		if !assigned && !instance.Eligible {
			continue
		}
		s.ID, s.LeaseSeconds = instance.ID, instance.LeaseSeconds
		if s.Draining = instance.Ack.Remaining(s); s.Draining == (format.Set{}) {
			s.DrainAt = 0
		}
		if unassigned = unassigned.Without(s.Partitions).Without(s.Draining); instance.Eligible {
			eligible, held = append(eligible, len(next.Assignments)), append(held, s.Partitions)
		} else {
			keepOnly(&s, format.Set{}, next.Sequence)
		}
		next.Assignments = append(next.Assignments, s)
	}

	var busy format.Set
	spare := 0
	if l != nil {
		if busy = l.busy; empty(held) == 0 {
			spare = countTolerance
		}
	}
	wanted := l.spread(held)
	for n, share := range idleShares(held, wanted, format.PartitionCount-busy.Len()) {
		s, idle := &next.Assignments[eligible[n]], held[n].Without(busy)
		if idle.Len() > share+spare {
			idle = idle.First(share)
		}
		keepOnly(s, wanted[n].Union(idle), next.Sequence)
		granted := unassigned.Without(busy).First(max(0, share-idle.Len())).Union(unassigned.Without(wanted[n].Complement()))
		s.Partitions, unassigned = s.Partitions.Union(granted), unassigned.Without(granted)
	}
	if slices.Equal(next.Assignments, current.Assignments) {
		return current
	}
	return next
}

// keepOnly marks an instance's other partitions as draining.
func keepOnly(s *format.Assignment, kept format.Set, sequence uint64) {
	if excess := s.Partitions.Without(kept); excess != (format.Set{}) {
		s.Partitions, s.Draining, s.DrainAt = s.Partitions.Without(excess), s.Draining.Union(excess), sequence
	}
}

// idleShares says how many of the idle partitions each instance is to have besides its busy ones.
func idleShares(held, busy []format.Set, idle int) []int {
	// They rarely divide evenly. The larger shares go to the instances that have the
	// most already, so that fewer partitions move.
	order, shares, busyCounts := make([]int, len(held)), make([]int, len(held)), make([]int, len(held))
	for i := range order {
		order[i], busyCounts[i] = i, busy[i].Len()
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(held[b].Len(), held[a].Len()) })
	for count := 0; idle > 0 && len(held) > 0; count++ {
		for _, i := range order {
			if idle > 0 && busyCounts[i] <= count {
				shares[i]++
				idle--
			}
		}
	}
	return shares
}
