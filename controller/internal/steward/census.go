package steward

import (
	"slices"

	"envshard.dev/envshard/observability"
)

// cleanupFailing is why an object is stuck when nothing is wrong with its owner.
const cleanupFailing = "CleanupFailing"

// State counts what the instance has, and what is wrong, for metrics.
func (in *Instance) State() observability.State {
	view := in.Member.View()
	state := observability.State{Leader: view.Leader(), Partitions: view.Partitions().Len(), LeaseMargin: in.Member.Margin(in.Clock())}
	for _, s := range in.Stewards {
		var held int
		ownerless, stuck := map[string]int{}, map[string]int{}
		for _, e := range s.all() {
			e.mu.Lock()
			switch t := e.tenancy; {
			case t != nil:
				if held++; slices.ContainsFunc(t.duties, func(d duty) bool { return d.failing }) {
					stuck[cleanupFailing]++
				}
			case e.told.problem != "" && e.cached != nil:
				if ownerless[string(e.told.problem)]++; e.cached.GetDeletionTimestamp() != nil {
					stuck[string(e.told.problem)]++
				}
			}
			e.mu.Unlock()
		}
		state.Objects = append(state.Objects, observability.Count{Kind: s.GVK.Kind, N: held})
		state.Ownerless = s.appendCounts(state.Ownerless, ownerless)
		state.Stuck = s.appendCounts(state.Stuck, stuck)
	}
	return state
}

func (s *Steward) appendCounts(counts []observability.Count, byReason map[string]int) []observability.Count {
	for reason, n := range byReason {
		counts = append(counts, observability.Count{Kind: s.GVK.Kind, Reason: reason, N: n})
	}
	return counts
}
