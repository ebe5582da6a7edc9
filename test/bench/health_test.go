package bench

import (
	"slices"
	"testing"
	"time"

	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/bench/internal/report"
)

// crashLoop kills a third replica 2 s after each start, every 10 s. It is no pod, so
// nothing proves its death.
func (b *bench) crashLoop(t *testing.T) {
	f := b.fleet(t, b.objects, replica.Config{Engine: replica.Envshard, Announce: true}).grow(2)
	defer f.stop()
	crash := func(times int) {
		for range times {
			began := time.Now()
			p := f.launch("prod")
			time.Sleep(time.Until(began.Add(2 * time.Second)))
			p.Kill()
			time.Sleep(time.Until(began.Add(10 * time.Second)))
		}
	}
	unserved := func(times int) report.Sample {
		changes, late := f.changing(func() { crash(times) }), 0.0
		for _, c := range changes {
			if f.wait(c) > time.Second {
				late++
			}
		}
		return report.Sample{100 * late / float64(len(changes))}
	}
	b.report.Add("changes that wait over 1 s, in the first two crashes of a loop", "%", nil, unserved(2), nil)
	b.report.Add("the same in the next four", "%", nil, unserved(4), report.AtMost(5))
}

// zipf gives six replicas six workers' worth of load. The first object has an eighth of it.
func (b *bench) zipf(t *testing.T) {
	if b.steady == 0 {
		t.Skip("it takes 12 minutes")
	}
	const replicas = 6
	f := b.fleet(t, b.objects, replica.Config{Engine: replica.Envshard, Zipf: replicas}).grow(replicas)
	defer f.stop()
	moves := 0
	// busiest watches for a while, and returns the busiest replica's work over the mean.
	busiest := func(period time.Duration) report.Sample {
		work, total := make([]float64, replicas), 0.0
		for i, p := range f.replicas {
			work[i] = -p.stats().Work.Seconds()
		}
		for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(time.Second) {
			moves += f.newMoves()
		}
		for i, p := range f.replicas {
			work[i] += p.stats().Work.Seconds()
			total += work[i]
		}
		return report.Sample{slices.Max(work) / (total / replicas)}
	}
	f.load()
	b.report.Add("work of the busiest of six replicas over the mean, in the first minute of a Zipf load", "×", nil, busiest(time.Minute), nil)
	busiest(time.Minute)
	b.report.Add("partitions that move in the first two minutes", "moves", nil, report.Sample{float64(moves)}, nil)
	moves = 0
	b.report.Add("work of the busiest in the third minute", "×", nil, busiest(time.Minute), report.AtMost(1.1))
	b.report.Add("the same in the rest of ten minutes", "×", nil, busiest(b.steady-time.Minute), report.AtMost(1.1))
	b.report.Add("partitions that move in those ten", "moves", nil, report.Sample{float64(moves)}, report.AtMost(0))
}

// newMoves counts the partitions that have got another owner since the last call.
func (f *fleet) newMoves() (moves int) {
	for _, e := range f.environments() {
		for _, i := range e.Instances {
			for partition := range i.Partitions.All() {
				if f.settled[partition] != i.Version {
					f.settled[partition] = i.Version
					moves++
				}
			}
		}
	}
	return moves
}
