// Package monitor watches how an instance's reconciles go: how long they take, which fail or
// hang, and whether a controller is stuck. It puts that in the Lease, in Events and in metrics.
package monitor

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/health"
	"envshard.dev/envshard/controller/internal/workmeter"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/lease"
)

var errStuck = errors.New("requests are waiting, and none of its workers has finished a reconcile")

// Dependencies are what a [Monitor] is made with.
type Dependencies struct {
	Config   *member.Config
	Member   *member.Member
	Clock    lease.Clock
	Log      logr.Logger
	Recorder *telemetry.Recorder
	// Events and Live write the Events that are kept up to date, which an EventRecorder cannot do.
	Events coreclient.EventsGetter
	Live   client.Writer
}

// A Monitor is safe for concurrent use.
type Monitor struct {
	deps   Dependencies
	meter  workmeter.Meter
	unwell health.Tracker
	// health is the last that was checked, or nil.
	health atomic.Pointer[format.Health]
}

func New(deps Dependencies) *Monitor { return &Monitor{deps: deps} }

// An Instance is what the monitor samples, besides the reconciles.
type Instance interface {
	Queues() []Queue
	// Held returns how many objects the instance has.
	Held() int
	Survey() rollout.Survey
}

// A Queue is the state of a sharded controller's workqueue.
type Queue struct {
	Controller *Controller
	Len        int
	// Backlogged says that requests wait, or that the controller has yet to start.
	Backlogged bool
}

// Run keeps the member told of the instance's work, and once in a lease duration
// of how its workers are doing, until ctx ends.
func (m *Monitor) Run(ctx context.Context, in Instance) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	var report format.Health
	samples, sampled := 0, make(chan struct{}, 1)
	tasks.Go(func() { m.announceUnwell(ctx, sampled) })
	tasks.Go(func() { m.announceStall(ctx) })
	concurrent.Repeat(ctx, nil, m.deps.Config.LeaseDuration/workmeter.SamplesPerLease, func(context.Context) {
		queues := in.Queues()
		if samples++; samples%workmeter.SamplesPerLease == 0 {
			report = m.checkHealth(queues)
		}
		report.Work, report.Unwell = m.sampleWork(in, queues), m.sampleUnwell()
		m.deps.Member.Report(report)
		concurrent.Signal(sampled)
	})
}

func (m *Monitor) sampleWork(in Instance, queues []Queue) *format.Work {
	work := m.meter.Sample(m.deps.Config.LeaseDuration, m.deps.Clock().Monotonic)
	work.Wars, work.Survey, work.Objects = m.deps.Recorder.Wars(), in.Survey(), in.Held()
	for _, q := range queues {
		work.Queue += q.Len
	}
	return work
}

func (m *Monitor) checkHealth(queues []Queue) format.Health {
	var report format.Health
	for _, q := range queues {
		utilization, stuck := m.meter.SampleWorkers(q.Controller.workers, q.Backlogged, m.deps.Config.LeaseDuration, m.deps.Clock().Monotonic)
		if report.Utilization = max(report.Utilization, int(math.Round(100*utilization))); stuck {
			report.Stuck = q.Controller.name
		}
	}
	switch last := m.health.Swap(&report); {
	case last == nil || last.Stuck == report.Stuck:
	case report.Stuck != "":
		m.deps.Log.Error(errStuck, "A controller is stuck, so the instance's partitions go to its peers, if it has any", "controller", report.Stuck)
	default:
		m.deps.Log.Info("A controller is no longer stuck", "controller", last.Stuck)
	}
	return report
}
