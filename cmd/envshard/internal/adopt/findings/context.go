package findings

import (
	"maps"
	"regexp"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// keepsContext matches the functions of dependencies that are likely to use a context after they have returned.
var keepsContext = regexp.MustCompile(`^(New|Start|Watch|Dial|Connect|Listen)|^(Client|TokenSource|AfterFunc)$`)

// findContexts reports the empty contexts in whose place the reconcile's could stand.
func (s *scan) findContexts() {
	// Work in the background, and cleanup in a defer, have reason not to end with the reconcile.
	background := s.background()
	for _, fn := range s.awaited {
		delete(background, fn)
	}
	detached := maps.Clone(background)
	for deferred := range program.Instructions[*ssa.Defer](s.reach.Functions...) {
		for _, fn := range s.Callees(deferred) {
			detached[fn] = true
		}
	}
	inReconcile := s.Reach(s.Roots, detached)
	for call := range program.Instructions[*ssa.Call](inReconcile.Functions...) {
		if name := program.Called(call); name.Is("context", "TODO", "Background") && s.usedAndDropped(call, background) {
			s.report(Context, call.Parent(), call.Pos(), "uses context."+name.Func+"() in place of the reconcile's context").Call = call
		}
	}
}

// usedAndDropped reports whether a context is passed to a call that it could
// cancel, and nothing suggests that it is meant to last longer than the reconcile.
func (s *scan) usedAndDropped(empty *ssa.Call, background map[*ssa.Function]bool) (used bool) {
	for _, use := range s.Uses(empty) {
		if background[use.Parent()] {
			return false
		}
		switch use := use.(type) {
		case *ssa.Go:
			return false
		case *ssa.Defer:
			if use.Parent() == empty.Parent() {
				return false
			}
		case *ssa.Store:
			if _, local := use.Addr.(*ssa.Alloc); !local && program.IsContext(use.Val.Type()) && use.Parent() == empty.Parent() {
				return false
			}
		case *ssa.MakeClosure:
			for _, user := range *use.Referrers() {
				if _, called := user.(*ssa.Call); !called && use.Parent() == empty.Parent() {
					return false
				}
			}
		case *ssa.Call:
			name := program.Called(use)
			if !s.Opaque(use) || name.Package == "context" && name.Type == "" || name.Func == "FromContext" || name.Func == "LoggerFrom" {
				continue
			}
			if keepsContext.MatchString(name.Func) && !name.Is("net/http", "NewRequestWithContext") && !name.In("go.opentelemetry.io") {
				return false
			}
			used = true
		}
	}
	return used
}
