package member

import (
	"time"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/planner"
	"envshard.dev/envshard/lease"
)

// maxLoad bounds what a Lease can say of one partition.
const maxLoad = 1 << 24

// A loadMeter measures a member's own load, and follows its environment's. Every member
// does that, so that a new leader carries on where the last one stopped.
type loadMeter struct {
	*self
	views *decision.Builder
	fence *fence.State

	report format.LoadReport
	// sampledAt is when the last sample was taken, and epoch the highest that a partition had then.
	sampledAt lease.Instant
	epoch     uint32
	history   planner.History
}

func newLoadMeter(s *self, views *decision.Builder, f *fence.State) *loadMeter {
	return &loadMeter{self: s, views: views, fence: f}
}

func (l *loadMeter) measure(now lease.Instant) {
	passed := now.AtLeast(l.sampledAt)
	if passed < l.config.LeaseDuration {
		return
	}
	l.report = format.LoadReport{}
	worked := l.fence.TakeWork(planner.LoadSamples*l.config.LeaseDuration, now)
	for p := range l.views.Last().Partitions().All() {
		// A partition that has just come is reconciled whole, which says nothing of its load.
		if l.views.Last().Epoch(p) > l.epoch {
			continue
		}
		l.report.Measured.Add(p)
		if load := int((worked[p] + passed/2000) / max(passed/1000, time.Nanosecond)); load > 0 {
			if l.report.Load == nil {
				l.report.Load = map[format.Partition]int{}
			}
			l.report.Load[p] = load
		}
	}
	l.sampledAt, l.epoch = now, l.views.HighestEpoch()

	// A partition that is between two instances keeps its last value.
	sample := l.history.Latest()
	for _, i := range l.environment.Instances {
		if i.State(now) != liveness.Live || i.Data.Role != format.Working {
			continue
		}
		for p := range i.Data.Measured.All() {
			sample[p] = int32(min(max(i.Data.Load[p], 0), maxLoad))
		}
	}
	l.history.Add(sample)
}
