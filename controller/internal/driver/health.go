package driver

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/workmeter"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
)

var errStuck = errors.New("requests are waiting, and none of its workers has finished a reconcile")

// A workerMeter is [engine.Workers] for a controller's goroutines.
type workerMeter struct {
	mu sync.Mutex
	engine.Workers
}

func (m *workerMeter) begin(clock lease.Clock) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := clock()
	m.Begin(now)
	return now.Monotonic
}

func (m *workerMeter) end(clock lease.Clock) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := clock()
	m.End(now)
	return now.Monotonic
}

// SetWorkers says how many workers the controller has.
func (disp *Dispatcher) SetWorkers(count int) {
	disp.workers.mu.Lock()
	defer disp.workers.mu.Unlock()
	disp.workers.Count = count
}

// reportHealth keeps the member told of the instance's work, and once in a lease duration
// of how its workers are doing.
func (in *Instance) reportHealth(ctx context.Context) {
	var health sharding.Health
	samples, sampled := 0, make(chan struct{}, 1)
	in.tasks.Go(func() { in.announceUnwell(ctx, sampled) })
	in.tasks.Go(func() { in.announceStall(ctx) })
	repeat(ctx, nil, in.Config.LeaseDuration/workmeter.SamplesPerLease, func(context.Context) {
		if samples++; samples%workmeter.SamplesPerLease == 0 {
			health = in.checkHealth()
		}
		health.Work, health.Unwell = in.sampleWork(), in.sampleUnwell()
		in.Member.Report(health)
		signal(sampled)
	})
}

func (in *Instance) checkHealth() sharding.Health {
	var health sharding.Health
	for _, disp := range in.dispatchers.all() {
		waiting := disp.backlogged()
		disp.workers.mu.Lock()
		utilization, stuck := disp.workers.Sample(waiting, in.Config.LeaseDuration, in.Clock())
		disp.workers.mu.Unlock()
		if health.Utilization = max(health.Utilization, int(math.Round(100*utilization))); stuck {
			health.Stuck = disp.Name
		}
	}
	switch last := in.health.Swap(&health); {
	case last == nil || last.Stuck == health.Stuck:
	case health.Stuck != "":
		in.Log.Error(errStuck, "A controller is stuck, so the instance's partitions go to its peers, if it has any", "controller", health.Stuck)
	default:
		in.Log.Info("A controller is no longer stuck", "controller", last.Stuck)
	}
	return health
}
