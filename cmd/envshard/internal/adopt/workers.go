package adopt

import (
	"go/constant"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/findings"
	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// addRoots adds the functions that run when a reconciler is called.
func (a *adoption) addRoots(worker *findings.Worker, reconciler ssa.Value, seen map[ssa.Value]bool) {
	add := func(fn *ssa.Function) {
		if fn != nil && !slices.Contains(worker.Roots, fn) {
			worker.Roots = append(worker.Roots, fn)
		}
	}
	seen[reconciler] = true
	for _, source := range program.Sources[ssa.Value](a.Program, reconciler) {
		switch source := source.(type) {
		case *ssa.Function:
			add(source)
		case *ssa.MakeInterface:
			add(a.Method(source.X.Type(), "Reconcile"))
		case *ssa.Call:
			if !a.Opaque(source) {
				continue
			}
			// A dependency has wrapped it, as reconcile.AsReconciler does.
			for _, inner := range source.Call.Args {
				if method, _, _ := types.LookupFieldOrMethod(inner.Type(), true, nil, "Reconcile"); method != nil && !seen[inner] {
					a.addRoots(worker, inner, seen)
				}
			}
			if program.Called(source).Is(libraryPackage, "Lifecycle") {
				hooked := unboxed(source.Call.Args[0]).Type()
				add(a.Method(hooked, "Finalize"))
				add(a.Method(hooked, "Deleted"))
				if released := a.Method(hooked, "Released"); released != nil {
					worker.Released = append(worker.Released, released)
				}
			}
		}
	}
}

// leadersRunnables returns what is added to the manager, and so runs on the leader alone.
func (a *adoption) leadersRunnables() (workers []findings.Worker) {
	for call := range program.Calls(a.Functions...) {
		if !program.Called(call).Is(managerPackage, "Manager.Add") || !call.Common().IsInvoke() {
			continue
		}
		worker := findings.Worker{Name: "the Runnable at " + a.where(call.Pos()), Runnable: true}
		for _, source := range program.Sources[ssa.Value](a.Program, call.Common().Args[0]) {
			switch source := source.(type) {
			case *ssa.Function:
				worker.Roots = append(worker.Roots, source)
			case *ssa.MakeInterface:
				if start := a.Method(source.X.Type(), "Start"); start != nil && !a.returnsFalse(a.Method(source.X.Type(), "NeedLeaderElection")) {
					worker.Roots = append(worker.Roots, start)
				}
			}
		}
		workers = append(workers, worker)
	}
	return workers
}

func (a *adoption) returnsFalse(fn *ssa.Function) bool {
	if fn == nil {
		return false
	}
	for exit := range program.Instructions[*ssa.Return](fn) {
		if !a.isFalse(exit.Results[0]) {
			return false
		}
	}
	return true
}

// isFalse reports whether a bool, or a pointer to one, is sure to be false.
func (a *adoption) isFalse(v ssa.Value) (known bool) {
	for _, source := range program.Sources[ssa.Value](a.Program, v) {
		switch source := source.(type) {
		case *ssa.Const:
			if source.Value == nil || source.Value.Kind() != constant.Bool || constant.BoolVal(source.Value) {
				return false
			}
			known = true
		case *ssa.BinOp, *ssa.FieldAddr, *ssa.Field, *ssa.Global: // A flag may set those.
			return false
		case *ssa.Call:
			if a.Opaque(source) { // As ptr.To is.
				return len(source.Call.Args) == 1 && types.Identical(source.Call.Args[0].Type(), types.Typ[types.Bool]) && a.isFalse(source.Call.Args[0])
			}
		}
	}
	return known
}
