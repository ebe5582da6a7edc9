package bench

import (
	"fmt"
	"slices"
	"testing"

	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/bench/internal/report"
)

// largestHeap returns the live heap of the replica that has most, in MiB.
func (f *fleet) largestHeap() (largest float64) {
	for _, p := range f.replicas {
		largest = max(largest, p.heap())
	}
	return largest
}

// emptyHeap is the live heap of the same operator with no objects.
func (b *bench) emptyHeap(t *testing.T, config replica.Config) float64 {
	f := b.fleet(t, 0, config).grow(1)
	defer f.stop()
	return f.largestHeap()
}

func (b *bench) heap(t *testing.T) {
	const lent = 10
	var baseline, full, partitioned, laptop report.Sample
	b.eachRound(t, func() {
		measure := func(config replica.Config, replicas int, into *report.Sample) (f *fleet, empty float64) {
			f = b.fleet(t, b.many, config)
			f.config.Partitioned = config.Partitioned // Whatever -cache says.
			empty = b.emptyHeap(t, config)
			into.Add(f.grow(replicas).largestHeap() - empty)
			return f, empty
		}
		f, _ := measure(replica.Config{Engine: replica.Election}, 1, &baseline)
		f.stop()
		f, _ = measure(replica.Config{Engine: replica.Envshard}, 4, &full)
		f.stop()
		f, empty := measure(replica.Config{Engine: replica.Envshard, Partitioned: true}, 4, &partitioned)

		borrower := f.launch("laptop")
		f.replicas = append(f.replicas, borrower)
		for number := range lent {
			f.route(number, "laptop")
		}
		await(t, "the laptop to have its objects", func() bool { return borrower.stats().Objects == lent })
		f.quiesce()
		laptop.Add(borrower.heap() - empty)
		for number := range lent {
			f.route(number, "prod")
		}
		f.quiesce()
		f.stop()
	})
	measure := fmt.Sprintf("live heap above an empty operator's, %d objects: ", b.many)
	b.report.Add(measure+"largest of four replicas, Partitioned", "MiB", baseline, partitioned, report.AtMostTimes(0.35))
	b.report.Add("the same for a laptop with ten objects, Partitioned", "MiB", baseline, laptop, report.AtMostTimes(0.02))
	b.report.Add("the same for the largest of four replicas, Full", "MiB", baseline, full, report.AtMostTimes(1.1))
}

// followers measures Pods that follow a kind, and of which none has a root.
func (b *bench) followers(t *testing.T) {
	var baseline, full, partitioned, writes report.Sample
	b.eachRound(t, func() {
		measure := func(config replica.Config, into *report.Sample) {
			f := b.fleet(t, b.many, config)
			defer f.stop()
			f.config.Partitioned = config.Partitioned // Whatever -cache says.
			empty := b.emptyHeap(t, config)
			if into.Add(f.grow(1).largestHeap() - empty); config.Engine == replica.Envshard {
				writes.Add(float64(f.total().Writes))
			}
		}
		measure(replica.Config{Engine: replica.Election, Pods: true}, &baseline)
		measure(replica.Config{Engine: replica.Envshard, Pods: true}, &full)
		measure(replica.Config{Engine: replica.Envshard, Pods: true, Partitioned: true}, &partitioned)
	})
	b.report.Add(fmt.Sprintf("live heap above an empty operator's, %d Pods without a root: one replica, Full", b.many), "MiB", baseline, full, report.AtMostTimes(1.1))
	b.report.Add("the same, Partitioned", "MiB", baseline, partitioned, report.AtMostTimes(1.1))
	b.report.Add("writes for those Pods, with either cache", "writes", nil, writes, report.AtMost(0))
}

// families measures objects that each have ten Pods for followers.
func (b *bench) families(t *testing.T) {
	b.familiesOf(t, "the smallest Pods", stock{count: b.many, pods: true, podsPerRoot: 10})
	b.familiesOf(t, "usual Pods", stock{count: b.many, pods: true, podsPerRoot: 10, usual: true})
}

func (b *bench) familiesOf(t *testing.T, pods string, s stock) {
	namespace, heaps := b.namespace(t, s), samples{}
	b.eachRound(t, func() {
		for engine, replicas := range map[replica.Engine]int{replica.Election: 1, replica.Envshard: 4} {
			config := replica.Config{Engine: engine, Pods: true, Partitioned: true}
			empty := b.emptyHeap(t, config)
			f := b.fleetIn(t, namespace, b.many, config)
			for range replicas {
				f.replicas = append(f.replicas, f.launch("prod"))
			}
			await(t, "every Pod's reconcile", func() bool {
				return f.total().Objects >= int64(b.many) && (engine == replica.Election || f.owners() != nil)
			})
			f.quiesce()
			heaps.add(engine, f.largestHeap()-empty)
			f.stop()
		}
	})
	b.compare(fmt.Sprintf("live heap above an empty operator's, %d objects with ten each of %s: largest of four replicas, Partitioned", b.many/10, pods), "MiB", heaps, report.AtMostTimes(0.35))
}

// rebalance has a fourth replica join and the first leave. Each figure is that
// of the replica that fared worst.
func (b *bench) rebalance(t *testing.T) {
	var joins, leaves report.Sample
	b.eachRound(t, func() {
		f := b.fleet(t, b.many, replica.Config{Engine: replica.Envshard, Partitioned: true, WatchHeap: true}).grow(3)
		joins.Add(f.peakOverSteady(func() { f.grow(4) }))
		leaves.Add(f.peakOverSteady(func() { f.dropOldest().Terminate(); f.settle() }))
		f.stop()
	})
	b.report.Add(fmt.Sprintf("peak live heap as a fourth replica joins, %d objects, Partitioned", b.many), "× steady", nil, joins, report.AtMost(2))
	b.report.Add("the same as one of four leaves", "× steady", nil, leaves, report.AtMost(2))
}

func (f *fleet) peakOverSteady(move func()) float64 {
	before := map[*process]uint64{}
	for _, p := range f.replicas {
		before[p] = p.ask("/heap").Heap
	}
	move()
	var ratios []float64
	for _, p := range f.replicas {
		after := p.ask("/heap")
		ratios = append(ratios, float64(after.PeakHeap)/float64(max(before[p], after.Heap)))
	}
	return slices.Max(ratios)
}
