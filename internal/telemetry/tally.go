package telemetry

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
)

// tallyPeriod is how long steps are counted before the count is logged.
const tallyPeriod = 5 * time.Second

// A tally logs how many objects had each kind of step. A line for each object would
// bury all else when an instance starts on thousands.
type tally struct {
	log logr.Logger

	mu     sync.Mutex
	counts map[Operation]int
	// timer runs while counts has any.
	timer  *time.Timer
	closed bool
}

func (t *tally) add(operation Operation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return
	}
	if t.counts == nil {
		t.counts, t.timer = map[Operation]int{}, time.AfterFunc(tallyPeriod, func() { t.flush(false) })
	}
	t.counts[operation]++
}

func (t *tally) flush(last bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed = t.closed || last; t.counts == nil {
		return
	}
	var values []any
	for _, operation := range slices.Sorted(maps.Keys(t.counts)) {
		values = append(values, string(operation), t.counts[operation])
	}
	t.timer.Stop()
	t.counts = nil
	t.log.Info("Finished ownership steps", values...)
}
