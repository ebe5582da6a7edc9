package adopt

import (
	"go/constant"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/findings"
	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// findRoots finds the functions that run when a controller's reconcilers are called.
func (a *adoption) findRoots(c *Controller, reconcilers []ssa.Value) {
	seen := map[ssa.Value]bool{}
	for _, reconciler := range reconcilers {
		a.addRoots(&c.worker, reconciler, seen)
	}
	// A reconciler may pass its request on to a dependency's, which may in turn wrap one of the module's.
	for known := 0; known < len(c.worker.Roots); {
		known = len(c.worker.Roots)
		for call := range program.Calls(a.Reach(c.worker.Roots, nil).Functions...) {
			arguments := program.Arguments(call)
			if program.Called(call).Func != "Reconcile" || len(arguments) != 3 || !program.TypeName(arguments[2].Type()).Is(reconcilePackage, "Request") {
				continue
			}
			found := !a.Opaque(call)
			for _, source := range program.Sources[ssa.Value](a.Program, arguments[0]) {
				switch source := source.(type) {
				case *ssa.Function: // This is a reconcile.Func.
					addRoot(&c.worker, source)
					found = true
				case *ssa.Call:
					found = a.addWrapped(&c.worker, source, seen) || found
				}
			}
			c.delegates = c.delegates || !found
		}
	}
}

func addRoot(worker *findings.Worker, fn *ssa.Function) {
	if fn != nil && !slices.Contains(worker.Roots, fn) {
		worker.Roots = append(worker.Roots, fn)
	}
}

func (a *adoption) addRoots(worker *findings.Worker, reconciler ssa.Value, seen map[ssa.Value]bool) {
	if seen[reconciler] {
		return
	}
	seen[reconciler] = true
	for _, source := range program.Sources[ssa.Value](a.Program, reconciler) {
		switch source := source.(type) {
		case *ssa.Function:
			addRoot(worker, source)
		case *ssa.MakeInterface:
			addRoot(worker, a.Method(source.X.Type(), "Reconcile"))
		case *ssa.Call:
			a.addWrapped(worker, source, seen)
		}
	}
}

// addWrapped adds the reconcilers that a dependency is given to wrap, as
// reconcile.AsReconciler is. It reports whether the call has any.
func (a *adoption) addWrapped(worker *findings.Worker, wrap *ssa.Call, seen map[ssa.Value]bool) (found bool) {
	if !a.Opaque(wrap) {
		return false
	}
	for _, inner := range wrap.Call.Args {
		if method, _, _ := types.LookupFieldOrMethod(inner.Type(), true, nil, "Reconcile"); method != nil {
			a.addRoots(worker, inner, seen)
			found = true
		}
	}
	if program.Called(wrap).Is(libraryPackage, "Lifecycle") {
		hooked := unboxed(wrap.Call.Args[0]).Type()
		addRoot(worker, a.Method(hooked, "Finalize"))
		addRoot(worker, a.Method(hooked, "Deleted"))
		if released := a.Method(hooked, "Released"); released != nil {
			worker.Released = append(worker.Released, released)
		}
	}
	return found
}

// leadersRunnables returns what runs on the leader alone: what is added to the manager, and goroutines that wait to be elected.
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
	for start := range program.Instructions[*ssa.Go](a.Functions...) {
		for call := range program.Calls(a.Callees(start)...) {
			if program.Called(call).Is(managerPackage, "Manager.Elected") {
				workers = append(workers, findings.Worker{Name: "the goroutine at " + a.where(start.Pos()), Roots: a.Callees(start), Runnable: true})
			}
		}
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
