package planner

import (
	"math"

	"envshard.dev/envshard/internal/protocol/format"
)

// Load is counted in milliseconds of reconciles a second, so 1000 is one busy worker.
const (
	// LoadSamples is how many samples are averaged. One is taken every lease duration.
	LoadSamples = 6
	// rampSamples more must show the same load. Instances report at different moments,
	// so the first samples of a new load have only part of it.
	rampSamples = 2
	// leastLoad is that of a whole environment, below which only counts matter. Once
	// load does matter, half of it is enough.
	leastLoad = 200
)

// A History turns samples into an estimate that is steady enough to move partitions by.
type History struct {
	// samples has the newest first.
	samples [LoadSamples + rampSamples][format.PartitionCount]int32
	// estimate is nil while the environment is idle.
	estimate *Load
}

// Add takes the load of each partition in the last lease duration.
func (h *History) Add(sample [format.PartitionCount]int32) {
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

func (h *History) average() *Load {
	var weights [format.PartitionCount]float64
	variance := 0.0
	for p := range weights {
		for i := range LoadSamples {
			weights[p] += float64(h.samples[i][p]) / LoadSamples
		}
		for i := range LoadSamples {
			deviation := float64(h.samples[i][p]) - weights[p]
			variance += deviation * deviation / (LoadSamples * (LoadSamples - 1))
		}
	}
	return newLoad(weights, variance)
}

// Latest returns the last sample.
func (h *History) Latest() [format.PartitionCount]int32 { return h.samples[0] }

// Estimate returns the load to plan by. It is nil while the environment is idle.
func (h *History) Estimate() *Load { return h.estimate }
