package planner

import (
	"math"
	"math/rand/v2"
	"testing"

	"envshard.dev/envshard/internal/protocol/format"
)

// zipf spreads a load over the partitions of 2,000 objects.
func zipf(random *rand.Rand, exponent, total float64) (weights [format.PartitionCount]float64) {
	sum := 0.0
	for rank := range 2000 {
		weight := math.Pow(float64(rank+1), -exponent)
		weights[random.IntN(format.PartitionCount)] += weight
		sum += weight
	}
	for p := range weights {
		weights[p] *= total / sum
	}
	return weights
}

// balance plans and acknowledges until nothing is left to do.
func balance(t *testing.T, current format.Table, candidates []Candidate, l *Load) format.Table {
	t.Helper()
	for range 10 {
		for i := range candidates {
			candidates[i].Ack = format.Acknowledgement{Applied: current.Sequence}
		}
		next := Plan(current, candidates, l)
		if err := next.Validate(); err != nil {
			t.Fatal(err)
		} else if next.Sequence == current.Sequence {
			for p, owner := range owners(t, current) {
				if owner == "" {
					t.Fatalf("partition %d has no owner", p)
				}
			}
			return current
		}
		current = next
	}
	t.Fatal("the partitions go on moving")
	return current
}

// busiest returns the load of the busiest instance, over the mean or the heaviest partition.
func busiest(t format.Table, weights [format.PartitionCount]float64) (worst float64) {
	l := newLoad(weights, 0)
	for _, s := range t.Assignments {
		sum, _ := l.weigh(s.Partitions)
		worst = max(worst, sum/max(l.total/float64(len(t.Assignments)), weights[l.heaviest[0]]))
	}
	return worst
}

func TestLoadIsEvenedOutWithFewMoves(t *testing.T) {
	random, moved := rand.New(rand.NewPCG(1, 1)), 0
	const rounds = 300
	for range rounds {
		n, weights := 2+random.IntN(9), zipf(random, 0.6+random.Float64(), 6000)
		before := settle(t, format.Table{}, instances(n))
		after := balance(t, before, instances(n), newLoad(weights, 0))
		if got := busiest(after, weights); got > 1.1 {
			t.Fatalf("the busiest of %d has %.2f times the mean, from %.2f", n, got, busiest(before, weights))
		}
		moved += moves(t, before, after)
		for _, count := range []int{n + 1, n - 1} {
			next := balance(t, after, instances(count), newLoad(weights, 0))
			last, _ := next.AssignmentOf(instances(count)[count-1].ID)
			if got := busiest(next, weights); got > 1.1 || last.Partitions.Len() == 0 {
				t.Fatalf("from %d instances to %d, the busiest has %.2f times the mean, and the last has %q", n, count, got, last.Partitions)
			}
		}
	}
	if t.Logf("%d partitions move on average", moved/rounds); moved/rounds > format.PartitionCount/4 {
		t.Error("that is too many")
	}
}

func TestIdlePartitionsEvenOutTheCounts(t *testing.T) {
	var weights [format.PartitionCount]float64
	for p := range 20 {
		weights[p] = 100
	}
	for _, s := range balance(t, settle(t, format.Table{}, instances(2)), instances(3), newLoad(weights, 0)).Assignments {
		if sum, _ := newLoad(weights, 0).weigh(s.Partitions); sum > 700 || s.Partitions.Len() > 86+countTolerance {
			t.Errorf("%s has a load of %v in %d partitions", s.ID, sum, s.Partitions.Len())
		}
	}
}

// Reconciles of 10 ms come at random, 600 a second. A sample is 10 s.
func TestSteadyLoadWithNoiseMovesOnceAndThenNothing(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 1))
		weights, current := zipf(random, 1, 6000), settle(t, format.Table{}, instances(6))
		var history History
		for round := range 12 + 60 {
			var sample [format.PartitionCount]int32
			for p, weight := range weights {
				sample[p] = int32(max(0, math.Round(weight+random.NormFloat64()*math.Sqrt(weight))))
			}
			history.Add(sample)
			next := balance(t, current, instances(6), history.estimate)
			if round >= 12 && (next.Sequence != current.Sequence || busiest(next, weights) > 1.1) {
				t.Fatalf("seed %d: after %d0 s, %d partitions move, and the busiest has %.3f times the mean", seed, round, moves(t, current, next), busiest(next, weights))
			}
			current = next
		}
	}
}

func TestABurstIsNoLoadAndALoadThatEndsIsForgotten(t *testing.T) {
	var history History
	feed := func(rounds int, load int32) bool {
		for range rounds {
			history.Add([format.PartitionCount]int32{7: load})
		}
		return history.estimate != nil
	}
	if feed(6, 5000) || feed(2, 0) || feed(6, 5000) {
		t.Error("bursts of a minute count as load")
	}
	if !feed(2, 5000) || !feed(4, 0) || !feed(8, leastLoad-1) {
		t.Error("a load that lasts does not count, or not through a dip")
	}
	if feed(8, 0) {
		t.Error("a load that has ended still counts")
	}
}
