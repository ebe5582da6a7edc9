package ownership

import (
	"context"
	"errors"
	"math"
	"sync"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
)

var errStuck = errors.New("requests are waiting, and none of its workers has finished a reconcile")

// A workerMeter is [engine.Workers] for a controller's goroutines.
type workerMeter struct {
	mu sync.Mutex
	engine.Workers
}

func (m *workerMeter) begin(clock lease.Clock) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.Begin(clock())
}

func (m *workerMeter) end(clock lease.Clock) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.End(clock())
}

// SetWorkers says how many workers the controller has.
func (g *Gate) SetWorkers(count int) {
	g.workers.mu.Lock()
	defer g.workers.mu.Unlock()
	g.workers.Count = count
}

// checkHealth tells the member how the controllers' workers are doing.
func (in *Instance) checkHealth(context.Context) {
	var health sharding.Health
	for _, g := range in.gates.all() {
		waiting := g.backlogged()
		g.workers.mu.Lock()
		utilization, stuck := g.workers.Sample(waiting, in.Config.LeaseDuration, in.Clock())
		g.workers.mu.Unlock()
		if health.Utilization = max(health.Utilization, int(math.Round(100*utilization))); stuck {
			health.Stuck = g.Name
		}
	}
	switch last := in.health.Swap(&health); {
	case last == nil || last.Stuck == health.Stuck:
	case health.Stuck != "":
		in.Log.Error(errStuck, "A controller is stuck, so the instance's partitions go to its peers, if it has any", "controller", health.Stuck)
	default:
		in.Log.Info("A controller is no longer stuck", "controller", last.Stuck)
	}
	in.Member.Report(health)
}
