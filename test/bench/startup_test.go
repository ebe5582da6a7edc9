package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/bench/internal/report"
)

var startupMeasures = []struct{ name, unit string }{{"time", "s"}, {"CPU time", "s"}, {"live heap", "MiB"}}

// startOnce starts one replica, and returns the startupMeasures from when it has reconciled every object.
func (f *fleet) startOnce() []float64 {
	defer f.stop()
	begun := time.Now()
	f.replicas = append(f.replicas, f.launch("prod"))
	var stats replica.Stats
	await(f.t, "every object's reconcile", func() bool { stats = f.total(); return stats.Objects == int64(f.count) })
	return []float64{stats.At.Sub(begun).Seconds(), stats.CPU.Seconds(), f.largestHeap()}
}

func (b *bench) startup(t *testing.T) {
	large := []samples{{}, {}, {}}
	// control is leader election on objects that carry claims, which are larger.
	var control report.Sample
	b.eachRound(t, func() {
		for _, engine := range bothEngines() {
			for i, figure := range b.fleet(t, b.many, replica.Config{Engine: engine}).startOnce() {
				large[i].add(engine, figure)
			}
		}
		control.Add(b.fleetIn(t, b.namespace(t, stock{count: b.many, claimed: true}), b.many, replica.Config{Engine: replica.Election}).startOnce()[0])
	})
	b.report.Add(fmt.Sprintf("start-up time at %d objects, both on claimed objects", b.many), "s", control, large[0][replica.Envshard], report.AtMostTimes(1.15))
	for i, m := range startupMeasures {
		b.compare(fmt.Sprintf("start-up %s, against the baseline on unclaimed objects", m.name), m.unit, large[i], []*report.Target{report.AtMostTimes(1.15), nil, nil}[i])
	}
}

// adoption measures how long an edit waits while an operator first starts, on objects that
// were never claimed. Each start is stopped after a few edits, so most stay unclaimed.
func (b *bench) adoption(t *testing.T) {
	namespace := b.namespace(t, stock{count: b.many, adopted: true})
	for _, qps := range []int{20, 0} {
		waits := samples{}
		b.eachRound(t, func() {
			for _, engine := range bothEngines() {
				f := b.fleetIn(t, namespace, b.many, replica.Config{Engine: engine, Announce: true, QPS: qps})
				f.replicas = append(f.replicas, f.launch("prod"))
				await(t, "the first reconcile", func() bool { return f.total().Objects > 0 })
				var longest time.Duration
				for range 3 {
					longest = max(longest, f.wait(f.mustChange(rand.IntN(b.many))))
				}
				waits.add(engine, longest.Seconds())
				f.stop()
			}
		})
		b.compare(fmt.Sprintf("first start on %d objects, QPS limit %d: the longest wait of three edits", b.many, qps), "s", waits, report.AtMost(2))
	}
}
