package adopt

import (
	"cmp"
	"fmt"
	"go/ast"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

const managerPackage = program.ControllerRuntime + "/pkg/manager"

// A manager is a call that makes one.
type manager struct {
	call *ssa.Call
	site program.Site
	// adopted says that it is envshard's already.
	adopted bool
	// forTests says that it is in a package that helps tests.
	forTests bool
}

func makesPlainManager(name program.Name) bool {
	return name.Is(program.ControllerRuntime, "NewManager") || name.Is(managerPackage, "New")
}

func (a *adoption) findManagers() {
	for call := range program.Instructions[*ssa.Call](a.Functions...) {
		name := program.Called(call)
		adopted := name.Is(libraryPackage, "Options.NewManager")
		if !adopted && !makesPlainManager(name) {
			continue
		}
		if site, ok := a.SiteOf(call); ok {
			a.managers = append(a.managers, &manager{call, site, adopted, helpsTests(site.File)})
		}
	}
}

func helpsTests(file *program.File) bool {
	return file.Package.Name != "main" && slices.ContainsFunc(file.Imports, func(spec *ast.ImportSpec) bool {
		return program.Name{Package: strings.Trim(spec.Path.Value, `"`)}.In("testing", program.ControllerRuntime+"/pkg/envtest", "github.com/onsi")
	})
}

// config returns what the manager is made from.
func (m *manager) config() ssa.Value { return m.call.Call.Args[len(m.call.Call.Args)-2] }

// managersOf returns the managers that a value may be.
func (a *adoption) managersOf(v ssa.Value) []*manager {
	calls := program.Sources[*ssa.Call](a.Program, v)
	return slices.DeleteFunc(slices.Clone(a.managers), func(m *manager) bool { return !slices.Contains(calls, m.call) })
}

// isWrapped reports whether a manager may be something else than what NewManager has returned.
func (a *adoption) isWrapped(mgr ssa.Value) bool {
	return slices.ContainsFunc(program.Sources[ssa.Value](a.Program, mgr), func(source ssa.Value) bool {
		if call, ok := source.(*ssa.Call); ok {
			return a.Opaque(call) && slices.ContainsFunc(call.Call.Args, func(v ssa.Value) bool { return isManager(v.Type()) }) && isManager(call.Type())
		}
		_, concrete := source.(*ssa.MakeInterface)
		return concrete
	})
}

// chooseManager finds the operator among the programs of the module, and keeps its controllers.
func (a *adoption) chooseManager(controllers []*Controller) error {
	candidates := slices.DeleteFunc(slices.Clone(a.managers), func(m *manager) bool { return m.forTests })
	if len(candidates) == 0 {
		return program.ErrNoManager
	}
	// A manager that is envshard's comes first, and then the one with the most controllers.
	weight := func(m *manager) (n int) {
		if m.adopted {
			n = len(controllers) + 1
		}
		for _, c := range controllers {
			if slices.Contains(c.managers, m) {
				n++
			}
		}
		return n
	}
	slices.SortStableFunc(candidates, func(x, y *manager) int { return cmp.Compare(weight(y), weight(x)) })
	a.manager = candidates[0]
	if statement, _ := a.manager.site.Statement(); statement == nil {
		return fmt.Errorf("the manager at %s is made before any flag is parsed. Make it in a function", a.where(a.manager.site.Pos()))
	}
	for _, other := range candidates[1:] {
		switch {
		case other.adopted:
		case weight(other) == weight(a.manager):
			return fmt.Errorf("there are managers at %s and at %s, and either could be the operator's. "+
				"Name the main package of one, as in \"envshard adopt ./cmd/manager\". If both are in one program, make its manager in one place",
				a.where(a.manager.site.Pos()), a.where(other.site.Pos()))
		case weight(other) > 0 && !a.manager.adopted:
			a.notef("The manager at %s is left as it is, with its controllers. If it is another operator, name its main package to adopt it.", a.where(other.site.Pos()))
		}
	}
	for _, c := range controllers {
		if c.adopted || len(c.managers) == 0 || slices.Contains(c.managers, a.manager) {
			a.Controllers = append(a.Controllers, c)
		}
	}
	if len(a.Controllers) == 0 {
		a.notef("No controller is built in this module. Those of its dependencies run on the leader alone.")
	}
	return nil
}

func (a *adoption) rewriteManager() {
	site := a.manager.site
	a.edits.File(site.File).Replace(site.Fun.Pos(), site.Fun.End(), a.bindFlags()+".NewManager")
}
