package driver

import (
	"cmp"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/internal/unwell"
	"envshard.dev/envshard/sharding"
)

// finalizerRemains is why a deletion is stuck when its reconciles report nothing wrong.
const finalizerRemains = "FinalizerRemains"

// State counts what the instance has, and what is wrong, for metrics.
func (in *Instance) State() telemetry.State {
	view := in.Member.View()
	state := telemetry.State{LeaseMargin: in.Member.Margin(in.Clock()), Environments: view.Environments(sharding.Kept), Stall: in.Member.Stall().Reason}
	if health := in.health.Load(); health != nil {
		state.Utilization, state.InstanceStuck = float64(health.Utilization)/100, health.Stuck != ""
	}
	// One that is cut off does not hear that its partitions have gone to others.
	if state.LeaseMargin > 0 {
		state.Leader, state.Partitions, state.Rollout = view.Leader(), view.Partitions().Len(), rolloutState(view)
	}
	cleanupFailing, now := in.countUnwell(&state), time.Now()
	for _, d := range in.drivers.all() {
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
	switch p, paused := in.Config.Profile.Keys.PauseOf(object, in.Config.Environment); {
	case !paused && !in.Member.View().Paused(object.GetNamespace()):
		return ""
	case paused && p.Quarantine != sharding.Quarantine{}:
		return reasonQuarantined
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
