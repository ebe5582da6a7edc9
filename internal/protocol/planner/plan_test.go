package planner

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"envshard.dev/envshard/internal/protocol/format"
)

func instances(n int) []Candidate {
	candidates := make([]Candidate, n)
	for i := range candidates {
		candidates[i] = Candidate{ID: fmt.Sprintf("i%03d", i), LeaseSeconds: 10, Eligible: true}
	}
	return candidates
}

// owners gives the seat that may still be working in each partition.
func owners(tb testing.TB, t format.Table) (owners [format.PartitionCount]string) {
	tb.Helper()
	for _, s := range t.Assignments {
		for p := range s.Partitions.Union(s.Draining).All() {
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
func step(tb testing.TB, current format.Table, candidates []Candidate) format.Table {
	tb.Helper()
	next := Plan(current, candidates, nil)
	if err := next.Validate(); err != nil {
		tb.Fatal(err)
	}
	after := owners(tb, next)
	for _, instance := range candidates {
		s, _ := current.AssignmentOf(instance.ID)
		kept := s.Partitions
		for p := range s.Draining.All() {
			if a := instance.Ack; a.Applied < s.DrainAt && (a.Seen < s.DrainAt || a.Busy.Has(p)) {
				kept.Add(p)
			}
		}
		for p := range kept.All() {
			if after[p] != s.ID {
				tb.Fatalf("partition %d was taken from %s, which may still work in it", p, s.ID)
			}
		}
		if n, _ := next.AssignmentOf(s.ID); n.Draining.Without(s.Draining) != (format.Set{}) && n.DrainAt <= current.Sequence {
			tb.Fatalf("%s drains at %d, which it may have acknowledged already", s.ID, n.DrainAt)
		}
	}
	return next
}

// settle plans and acknowledges until nothing is left to do, and checks the spread.
func settle(tb testing.TB, current format.Table, candidates []Candidate) format.Table {
	tb.Helper()
	for round := 0; ; round++ {
		for i := range candidates {
			candidates[i].Ack = format.Acknowledgement{Applied: current.Sequence}
		}
		next := step(tb, current, candidates)
		if next.Sequence == current.Sequence {
			break
		}
		if current = next; round >= 2 {
			tb.Fatal("a drain and a grant were not enough")
		}
	}
	eligible := slices.DeleteFunc(slices.Clone(candidates), func(s Candidate) bool { return !s.Eligible })
	total := 0
	for _, instance := range eligible {
		s, _ := current.AssignmentOf(instance.ID)
		share := s.Partitions.Len()
		if total += share; share != format.PartitionCount/len(eligible) && share != format.PartitionCount/len(eligible)+1 {
			tb.Fatalf("%s has %d partitions, as one of %d", s.ID, share, len(eligible))
		}
	}
	if len(eligible) > 0 && total != format.PartitionCount {
		tb.Fatalf("only %d partitions have an owner", total)
	}
	return current
}

func moves(t *testing.T, from, to format.Table) (moved int) {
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
	three := settle(t, format.Table{}, instances(3))
	if moved := moves(t, three, settle(t, three, instances(4))); moved != 64 {
		t.Errorf("%d of 256 partitions moved, want 64", moved)
	}
}

func TestThePlannerMovesAsFewAsAnyEvenSpreadAllows(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var current format.Table
	for range 500 {
		// Up to 300, so that there are more instances than partitions.
		candidates := instances([]int{3, 8, 8, 20, 20, 300}[random.IntN(6)])
		candidates = slices.DeleteFunc(candidates, func(s Candidate) bool { return s.ID != "i001" && random.IntN(8) == 0 })
		// Each can keep up to its share, and as many as there are odd partitions one more.
		share, keepable, larger := format.PartitionCount/len(candidates), 0, 0
		for _, instance := range candidates {
			s, _ := current.AssignmentOf(instance.ID)
			if keepable += min(s.Partitions.Len(), share); s.Partitions.Len() > share {
				larger++
			}
		}
		fewest := format.PartitionCount - keepable - min(larger, format.PartitionCount%len(candidates))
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
		var current format.Table
		var candidates []Candidate
		all := instances(8)
		var present [8]bool
		for _, event := range events {
			switch i := event % 8; event / 8 % 4 {
			case 0:
				present[i], all[i].Eligible = true, true
			case 1:
				all[i].Eligible = false
			case 2:
				present[i] = false
			default:
				if sequence := current.Sequence - min(current.Sequence, uint64(event/32%3)); event < 128 {
					all[i].Ack = format.Acknowledgement{Applied: max(all[i].Ack.Applied, sequence)}
				} else {
					all[i].Ack.Seen, all[i].Ack.Busy = sequence, format.Set{}.Complement().First(int(event))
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

func TestAPartialAcknowledgementOfAnEarlierDrainFreesNothing(t *testing.T) {
	var third format.Set
	third.Add(3)
	current := format.Table{Sequence: 9, Assignments: []format.Assignment{{ID: "a", LeaseSeconds: 10, Draining: format.Set{}.Complement(), DrainAt: 8}}}
	for seen, want := range map[uint64]string{7: "0-255", 8: "3", 9: "3"} {
		next := Plan(current, []Candidate{{ID: "a", LeaseSeconds: 10, Ack: format.Acknowledgement{Applied: 6, Seen: seen, Busy: third}}}, nil)
		if got := next.Assignments[0]; got.Draining.String() != want || got.DrainAt != 8 {
			t.Errorf("after table %d was acknowledged in part, the assignment is %+v", seen, got)
		}
	}
}
