package findings

import (
	"cmp"
	"regexp"
	"slices"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

var writingMethod = regexp.MustCompile(`^(Create|Update|Patch|Apply|Delete)`)

// findLocks reports the long-lived locks that are held during a write to the
// cluster. Such a lock guards more than memory: it keeps two reconciles from taking the same port, say.
func (m *memory) findLocks() {
	for lock := range program.Instructions[*ssa.Call](m.reach.Functions...) {
		if !program.Called(lock).Is("sync", "Mutex.Lock", "RWMutex.Lock") {
			continue
		}
		places := m.of(lock.Call.Args[0])
		if i := slices.IndexFunc(places, place.longLived); i >= 0 && m.writesWhileHeld(lock) {
			f := m.report(SharedState, lock.Parent(), lock.Pos(),
				"holds "+cmp.Or(places[i].last.name, "a lock")+" while it writes to the cluster", places[i].first, places[i].last)
			f.Harm = "Each instance has a lock of its own, so it no longer keeps two reconciles apart."
			f.Fix = "Let the API server decide between them, by a resourceVersion or by a name that only one can create."
		}
	}
}

func (m *memory) writesWhileHeld(lock *ssa.Call) bool {
	calls := slices.Collect(program.Instructions[*ssa.Call](lock.Parent()))
	return slices.ContainsFunc(calls, func(call *ssa.Call) bool {
		unlocked := slices.ContainsFunc(calls, func(unlock *ssa.Call) bool {
			return program.Called(unlock).Is("sync", "Mutex.Unlock", "RWMutex.Unlock") && sameAddress(unlock.Call.Args[0], lock.Call.Args[0]) &&
				before(lock, unlock) && before(unlock, call)
		})
		if !before(lock, call) || unlocked {
			return false
		}
		called := slices.Clone(m.Callees(call))
		for _, argument := range call.Call.Args {
			if closure, ok := argument.(*ssa.MakeClosure); ok {
				called = append(called, closure.Fn.(*ssa.Function))
			}
		}
		return writesCluster(call) || slices.ContainsFunc(slices.Collect(program.Calls(m.Reach(called, nil).Functions...)), writesCluster)
	})
}

func writesCluster(call ssa.CallInstruction) bool {
	name := program.Called(call)
	return writingMethod.MatchString(name.Func) && name.In(program.ControllerRuntime, "k8s.io/client-go/kubernetes", "k8s.io/client-go/dynamic") &&
		slices.ContainsFunc(call.Common().Args, func(v ssa.Value) bool { return program.IsContext(v.Type()) })
}
