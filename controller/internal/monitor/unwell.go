package monitor

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/health"
	"envshard.dev/envshard/controller/internal/workmeter"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/internal/unwell"
)

func unwellObject(run *workmeter.Run) unwell.Object {
	return unwell.Object{APIVersion: run.APIVersion, Kind: run.Kind, Namespace: run.Namespace, Name: run.Name, UID: run.UID, Controller: run.Controller}
}

// sampleUnwell returns what the instance's Lease is to say of its unwell objects.
func (m *Monitor) sampleUnwell() *unwell.Report {
	var running []unwell.Object
	now, monotonic := time.Now(), m.deps.Clock().Monotonic
	for _, run := range m.meter.Running() {
		o := unwellObject(&run)
		o.Since = now.Add(run.Began - monotonic)
		running = append(running, o)
	}
	return m.unwell.Sample(running, m.deps.Config.LeaseDuration, now)
}

// announceUnwell writes Events until ctx ends. It has a goroutine of its own, so that a
// slow API server does not hold up the reports in the Lease.
func (m *Monitor) announceUnwell(ctx context.Context, sampled chan struct{}) {
	announcer := health.NewAnnouncer(&m.unwell, m.deps.Events, m.deps.Config, m.deps.Log)
	concurrent.Repeat(ctx, sampled, 0, func(ctx context.Context) { announcer.Announce(ctx, m.deps.Member.View().Identity(), time.Now()) })
}

// AddGauges adds the workers' health and the unwell objects to the gauges. An object whose
// cleanup fails counts as a stuck deletion, and the result is true for its uid.
func (m *Monitor) AddGauges(state *telemetry.State) map[types.UID]bool {
	if last := m.health.Load(); last != nil {
		state.Utilization, state.InstanceStuck = float64(last.Utilization)/100, last.Stuck != ""
	}
	counts, cleanupFailing := map[telemetry.Count]int{}, map[types.UID]bool{}
	for _, o := range m.unwell.Unwell() {
		counts[telemetry.Count{Kind: o.Kind, Reason: string(o.Reason)}]++
		cleanupFailing[o.UID] = o.Reason == unwell.CleanupFailing
	}
	for c, n := range counts {
		if c.N = n; c.Reason == string(unwell.CleanupFailing) {
			state.Stuck = append(state.Stuck, c)
		} else {
			state.Unwell = append(state.Unwell, c)
		}
	}
	return cleanupFailing
}
