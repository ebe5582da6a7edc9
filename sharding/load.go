package sharding

import (
	"math"
	"time"

	"envshard.dev/envshard/lease"
)

// Load is counted in milliseconds of reconciles a second, so 1000 is one busy worker.
const (
	// loadSamples is how many samples are averaged. One is taken every lease duration.
	loadSamples = 6
	// rampSamples more must show the same load. Instances report at different moments,
	// so the first samples of a new load have only part of it.
	rampSamples = 2
	// leastLoad is that of a whole environment, below which only counts matter. Once
	// load does matter, half of it is enough.
	leastLoad = 200
	// maxLoad bounds what a Lease can say of one partition.
	maxLoad = 1 << 24
)

// A loadReport says how busy an instance's partitions kept it in the last lease duration.
// It goes with the ordinary renewals.
type loadReport struct {
	// Measured has the partitions that it had all the while. Load omits the idle ones.
	Measured Set               `json:"measured,omitzero"`
	Load     map[Partition]int `json:"load,omitempty"`
}

// A loadMeter measures a member's own load, and follows its environment's. Every member
// does that, so that a new leader carries on where the last one stopped.
type loadMeter struct {
	report loadReport
	// since is when the last sample was taken, and tenures the highest tenure then.
	since   lease.Instant
	tenures uint32
	history loadHistory
}

func (m *Member) measureLoad(now lease.Instant) {
	meter := &m.meter
	passed := now.AtLeast(meter.since)
	if passed < m.config.LeaseDuration {
		return
	}
	meter.report = loadReport{}
	worked := m.gate.takeWork(now)
	for p := range m.view.owned.All() {
		// A partition that has just come is reconciled whole, which says nothing of its load.
		if m.view.tenures[p] > meter.tenures {
			continue
		}
		meter.report.Measured.add(p)
		if load := int((worked[p] + passed/2000) / max(passed/1000, time.Nanosecond)); load > 0 {
			if meter.report.Load == nil {
				meter.report.Load = map[Partition]int{}
			}
			meter.report.Load[p] = load
		}
	}
	meter.since, meter.tenures = now, m.tenures

	// A partition that is between two instances keeps its last value.
	sample := meter.history.samples[0]
	for _, i := range m.ownEnvironment().instances {
		if i.State(now) != lease.Live || i.record.Role != Working {
			continue
		}
		for p := range i.record.Measured.All() {
			sample[p] = int32(min(max(i.record.Load[p], 0), maxLoad))
		}
	}
	meter.history.add(sample)
}

// A loadHistory turns samples into an estimate that is steady enough to move partitions by.
type loadHistory struct {
	// samples has the newest first.
	samples [loadSamples + rampSamples][partitionCount]int32
	// estimate is nil while the environment is idle.
	estimate *load
}

func (h *loadHistory) add(sample [partitionCount]int32) {
	copy(h.samples[1:], h.samples[:])
	h.samples[0] = sample
	least, most := math.MaxInt, 0
	for i := range h.samples {
		total := 0
		for _, load := range h.samples[i] {
			total += int(load)
		}
		least, most = min(least, total), max(most, total)
	}
	switch {
	case most < leastLoad/2:
		h.estimate = nil
	case least < most/2:
		// A burst, such as a resync, is over before a move could help.
	case least >= leastLoad || h.estimate != nil:
		h.estimate = h.average()
	}
}

func (h *loadHistory) average() *load {
	var weights [partitionCount]float64
	variance := 0.0
	for p := range weights {
		for i := range loadSamples {
			weights[p] += float64(h.samples[i][p]) / loadSamples
		}
		for i := range loadSamples {
			deviation := float64(h.samples[i][p]) - weights[p]
			variance += deviation * deviation / (loadSamples * (loadSamples - 1))
		}
	}
	return newLoad(weights, variance)
}
