package driver

import (
	"cmp"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/controller/internal/monitor"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/internal/unwell"
)

// finalizerRemains is why a deletion is stuck when its reconciles report nothing wrong.
const finalizerRemains = "FinalizerRemains"

// State counts what the instance has, and what is wrong, for metrics.
func (in *Instance) State() telemetry.State {
	view := in.deps.Member.View()
	state := telemetry.State{LeaseMargin: in.deps.Member.Fence().Margin(in.deps.Clock()), Environments: view.Environments(roster.Kept), Stall: in.deps.Member.Stall().Reason}
	// An instance that is cut off does not hear that its partitions have gone to others, so it reports none.
	if state.LeaseMargin > 0 {
		state.Leader, state.Partitions, state.Rollout = view.Leader(), view.Partitions().Len(), rolloutState(view)
	}
	cleanupFailing, now := in.deps.Monitor.AddGauges(&state), time.Now()
	for _, d := range in.registry.drivers.All() {
		held, ownerless, stuck, paused := 0, tally{}, tally{}, tally{}
		d.mu.Lock()
		for _, e := range d.entries {
			switch problem := e.Problem(); {
			case e.held != nil:
				held++
				if reason := in.pauseReason(e.Held()); reason != "" {
					if paused[cause{reason: reason}]++; e.Held().GetDeletionTimestamp() != nil {
						stuck[cause{reason: reason}]++
					}
				} else if len(unwell.AwaitedFinalizers(e.Held(), now)) > 0 && !cleanupFailing[e.held.uid] {
					stuck[cause{reason: finalizerRemains}]++
				}
			case problem != nil && e.Cached() != nil:
				if ownerless[cause{string(problem.Reason), problem.Wanted}]++; e.Cached().GetDeletionTimestamp() != nil {
					stuck[cause{reason: string(problem.Reason)}]++
				}
			}
		}
		d.mu.Unlock()
		state.Objects = append(state.Objects, telemetry.Count{Kind: d.GVK.Kind, N: held})
		state.Ownerless = ownerless.appendTo(state.Ownerless, d.GVK.Kind)
		state.Stuck = stuck.appendTo(state.Stuck, d.GVK.Kind)
		state.Paused = paused.appendTo(state.Paused, d.GVK.Kind)
	}
	return state
}

// pauseReason is empty for an object that is not paused.
func (in *Instance) pauseReason(object metav1.Object) string {
	switch p, paused := in.deps.Config.Profile.Keys.PauseOf(object, in.deps.Config.Environment); {
	case !paused && !in.deps.Member.View().Paused(object.GetNamespace()):
		return ""
	case paused && p.Quarantine != format.Quarantine{}:
		return "Quarantined"
	default:
		return "Paused"
	}
}

type cause struct{ reason, wanted string }

type tally map[cause]int

// appendTo keeps one order. Only the first few wanted environments get a series
// of their own, and they must be the same ones at each scrape.
func (t tally) appendTo(counts []telemetry.Count, kind string) []telemetry.Count {
	for _, c := range slices.SortedFunc(maps.Keys(t), func(a, b cause) int { return cmp.Compare(a.wanted, b.wanted) }) {
		counts = append(counts, telemetry.Count{Kind: kind, Reason: c.reason, Wanted: c.wanted, N: t[c]})
	}
	return counts
}

// rolloutState is zero but in the default environment's leader, so that one instance reports it.
func rolloutState(view *decision.View) telemetry.Rollout {
	if c, _ := view.Rollout(); view.Leader() && view.IsDefault() && c.State != "" {
		return telemetry.Rollout{Canary: c.Environment, State: string(c.State), Percent: c.Percent}
	}
	return telemetry.Rollout{}
}

// Queues implements [monitor.Instance].
func (in *Instance) Queues() (queues []monitor.Queue) {
	for _, disp := range in.registry.dispatchers.All() {
		q := monitor.Queue{Controller: disp.monitor, Backlogged: disp.backlogged()}
		if r := disp.run.Load(); r != nil {
			q.Len = r.queue.Len()
		}
		queues = append(queues, q)
	}
	return queues
}

// Held implements [monitor.Instance].
func (in *Instance) Held() int { return in.deps.Share.Held() }
