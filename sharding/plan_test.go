package sharding

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func instances(n int) []candidate {
	candidates := make([]candidate, n)
	for i := range candidates {
		candidates[i] = candidate{id: fmt.Sprintf("i%03d", i), leaseSeconds: 10, eligible: true}
	}
	return candidates
}

// owners gives the seat that may still be working in each partition.
func owners(tb testing.TB, t table) (owners [partitionCount]string) {
	tb.Helper()
	for _, s := range t.Assignments {
		for p := range s.Partitions.union(s.Draining).All() {
			if owners[p] != "" {
				tb.Fatalf("%s and %s both have partition %d", owners[p], s.ID, p)
			}
			owners[p] = s.ID
		}
	}
	return owners
}

// step plans once, and checks that nobody loses a partition without having
// acknowledged a table that told it to.
func step(tb testing.TB, current table, candidates []candidate) table {
	tb.Helper()
	next := plan(current, candidates, nil)
	if err := next.validate(); err != nil {
		tb.Fatal(err)
	}
	after := owners(tb, next)
	for _, instance := range candidates {
		s, _ := current.assignmentOf(instance.id)
		kept := s.Partitions
		for p := range s.Draining.All() {
			if a := instance.ack; a.Applied < s.DrainAt && (a.Seen < s.DrainAt || a.Busy.Has(p)) {
				kept.add(p)
			}
		}
		for p := range kept.All() {
			if after[p] != s.ID {
				tb.Fatalf("partition %d was taken from %s, which may still work in it", p, s.ID)
			}
		}
		if n, _ := next.assignmentOf(s.ID); n.Draining.without(s.Draining) != (Set{}) && n.DrainAt <= current.Sequence {
			tb.Fatalf("%s drains at %d, which it may have acknowledged already", s.ID, n.DrainAt)
		}
	}
	return next
}

// settle plans and acknowledges until nothing is left to do, and checks the spread.
func settle(tb testing.TB, current table, candidates []candidate) table {
	tb.Helper()
	for round := 0; ; round++ {
		for i := range candidates {
			candidates[i].ack = acknowledgement{Applied: current.Sequence}
		}
		next := step(tb, current, candidates)
		if next.Sequence == current.Sequence {
			break
		}
		if current = next; round >= 2 {
			tb.Fatal("a drain and a grant were not enough")
		}
	}
	eligible := slices.DeleteFunc(slices.Clone(candidates), func(s candidate) bool { return !s.eligible })
	total := 0
	for _, instance := range eligible {
		s, _ := current.assignmentOf(instance.id)
		share := s.Partitions.Len()
		if total += share; share != partitionCount/len(eligible) && share != partitionCount/len(eligible)+1 {
			tb.Fatalf("%s has %d partitions, as one of %d", s.ID, share, len(eligible))
		}
	}
	if len(eligible) > 0 && total != partitionCount {
		tb.Fatalf("only %d partitions have an owner", total)
	}
	return current
}

func moves(t *testing.T, from, to table) (moved int) {
	t.Helper()
	before, after := owners(t, from), owners(t, to)
	for p := range before {
		if before[p] != after[p] {
			moved++
		}
	}
	return moved
}

func TestAFourthInstanceMovesAQuarter(t *testing.T) {
	three := settle(t, table{}, instances(3))
	if moved := moves(t, three, settle(t, three, instances(4))); moved != 64 {
		t.Errorf("%d of 256 partitions moved, want 64", moved)
	}
}

func TestThePlannerMovesAsFewAsAnyEvenSpreadAllows(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var current table
	for range 500 {
		// Up to 300, so that there are more instances than partitions.
		candidates := instances([]int{3, 8, 8, 20, 20, 300}[random.IntN(6)])
		candidates = slices.DeleteFunc(candidates, func(s candidate) bool { return s.id != "i001" && random.IntN(8) == 0 })
		// Each can keep up to its share, and as many as there are odd partitions one more.
		share, keepable, larger := partitionCount/len(candidates), 0, 0
		for _, instance := range candidates {
			s, _ := current.assignmentOf(instance.id)
			if keepable += min(s.Partitions.Len(), share); s.Partitions.Len() > share {
				larger++
			}
		}
		fewest := partitionCount - keepable - min(larger, partitionCount%len(candidates))
		next := settle(t, current, candidates)
		if moved := moves(t, current, next); moved != fewest {
			t.Fatalf("from %d instances to %d, %d partitions moved where %d would do", len(current.Assignments), len(candidates), moved, fewest)
		}
		current = next
	}
}

// Each byte is something that happens to one of eight instances between two plans.
func FuzzPlan(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 50 {
		events := make([]byte, 100)
		for i := range events {
			events[i] = byte(random.Uint32())
		}
		f.Add(events)
	}
	f.Fuzz(func(t *testing.T, events []byte) {
		var current table
		var candidates []candidate
		all := instances(8)
		var present [8]bool
		for _, event := range events {
			switch i := event % 8; event / 8 % 4 {
			case 0:
				present[i], all[i].eligible = true, true
			case 1:
				all[i].eligible = false
			case 2:
				present[i] = false
			default:
				if sequence := current.Sequence - min(current.Sequence, uint64(event/32%3)); event < 128 {
					all[i].ack = acknowledgement{Applied: max(all[i].ack.Applied, sequence)}
				} else {
					all[i].ack.Seen, all[i].ack.Busy = sequence, Set{}.Complement().first(int(event))
				}
			}
			candidates = nil
			for i, instance := range all {
				if present[i] {
					candidates = append(candidates, instance)
				}
			}
			current = step(t, current, candidates)
		}
		settle(t, current, candidates)
	})
}
