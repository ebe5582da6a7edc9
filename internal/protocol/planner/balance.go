package planner

import (
	"cmp"
	"math"
	"slices"

	"envshard.dev/envshard/internal/protocol/format"
)

const (
	// An instance may be over the mean load by tolerance, or by noiseTolerance standard
	// errors of the measurement, before anything moves. Then it is brought down to slack.
	tolerance      = 0.08
	noiseTolerance = 4.5
	slack          = 0.01
)

// A Load is the planner's estimate of how busy each partition keeps its owner. It
// never changes. A nil load says that all are idle.
type Load struct {
	weights [format.PartitionCount]float64
	// variance is that of the weights' sum, as an estimate of the true load.
	variance, total float64
	// busy has the partitions that have a weight, and heaviest lists them in order.
	busy     format.Set
	heaviest []format.Partition
}

func newLoad(weights [format.PartitionCount]float64, variance float64) *Load {
	l := &Load{weights: weights, variance: variance}
	for p, weight := range weights {
		if l.total += weight; weight > 0 {
			l.busy.Add(format.Partition(p))
		}
	}
	l.heaviest = slices.SortedStableFunc(l.busy.All(), func(a, b format.Partition) int { return cmp.Compare(weights[b], weights[a]) })
	return l
}

// spread returns the busy partitions that each instance is to have, given those that
// it has. It takes none from anybody unless that is clearly worth it.
func (l *Load) spread(held []format.Set) []format.Set {
	if l == nil || len(held) == 0 {
		return make([]format.Set, len(held))
	}
	level, instances := l.level(len(held)), float64(len(held))
	kept, staying := l.place(held, level, false), l.place(held, level, true)
	for i := range staying {
		staying[i] = staying[i].Without(held[i].Complement())
	}
	// What is drained now is given away by a later step, which knows only what stayed.
	moved := l.place(staying, level, false)
	limit := max(tolerance*l.total/instances, noiseTolerance*math.Sqrt(l.variance/instances))
	if excess := l.excess(kept, level); (excess > limit && l.excess(moved, level) < excess-limit/2) || empty(moved) < empty(kept) {
		return moved
	}
	return kept
}

// level returns the load that instances would have if it were even. A partition that
// is more than that by itself takes a whole instance, and is left out.
func (l *Load) level(instances int) float64 {
	rest := l.total
	for _, p := range l.heaviest {
		if instances == 1 || l.weights[p] <= rest/float64(instances) {
			break
		}
		rest, instances = rest-l.weights[p], instances-1
	}
	return rest / float64(instances)
}

// place gives each busy partition that nobody holds to the instance with the least load.
// With shed, it also takes some from the instances that are over the level. The heaviest
// go first, so that few move, and so that lighter ones can make room for them.
func (l *Load) place(held []format.Set, level float64, shed bool) []format.Set {
	full := level * (1 + slack)
	// settled is the part of an instance's sum that has been dealt with, and can no longer move.
	placed, sums, settled := make([]format.Set, len(held)), make([]float64, len(held)), make([]float64, len(held))
	for i := range held {
		sums[i], _ = l.weigh(held[i])
	}
	for _, p := range l.heaviest {
		weight, to := l.weights[p], 0
		cramped := func(i int) float64 { return max(0, settled[i]+weight-max(full, weight)) }
		for i := range held {
			if cmp.Or(cmp.Compare(cramped(i), cramped(to)), cmp.Compare(sums[i], sums[to]), cmp.Compare(held[i].Len(), held[to].Len())) < 0 {
				to = i
			}
		}
		if from := slices.IndexFunc(held, func(s format.Set) bool { return s.Has(p) }); from >= 0 {
			if !shed || (cramped(from) <= cramped(to) && (sums[from] <= full || sums[to]+weight > full)) {
				to = from
			}
			sums[from] -= weight
		}
		placed[to].Add(p)
		sums[to], settled[to] = sums[to]+weight, settled[to]+weight
	}
	return placed
}

func (l *Load) weigh(partitions format.Set) (sum, heaviest float64) {
	for p := range partitions.All() {
		sum, heaviest = sum+l.weights[p], max(heaviest, l.weights[p])
	}
	return sum, heaviest
}

// excess is the most by which an instance is over both the level and its heaviest partition.
func (l *Load) excess(shares []format.Set, level float64) (worst float64) {
	for _, share := range shares {
		sum, heaviest := l.weigh(share)
		worst = max(worst, sum-max(level, heaviest))
	}
	return worst
}

func empty(shares []format.Set) (n int) {
	for _, share := range shares {
		if share == (format.Set{}) {
			n++
		}
	}
	return n
}
