package adopt

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
	"golang.org/x/tools/go/types/typeutil"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// rewriteSuites gives envshard's manager to the tests that set up a sharded controller, since Complete refuses any other.
func (a *adoption) rewriteSuites() {
	var builders []*ssa.Function
	for _, c := range a.Controllers {
		if !c.sharded() {
			continue
		}
		builders = append(builders, c.call.Parent())
		for _, m := range c.managers {
			a.rewriteHelpersManager(m)
		}
	}
	// Tests are compiled apart from the program, so they have its functions in common with it only by name.
	setups := map[program.Name]bool{}
	for _, fn := range a.Functions {
		if fn.Object() != nil && len(a.Suites) > 0 && takesManager(fn) && slices.ContainsFunc(builders, a.Reach([]*ssa.Function{fn}, nil).Has) {
			setups[program.NameOf(fn.Object())] = true
		}
	}
	setsUp, called := map[string]bool{}, map[program.Name]bool{}
	for _, file := range a.Suites {
		for node := range ast.Preorder(file.File) {
			if ident, ok := node.(*ast.Ident); ok && setups[program.NameOf(file.Info().Uses[ident])] {
				setsUp[file.Package.Dir] = true
			}
		}
	}
	for _, file := range a.Suites {
		for node := range ast.Preorder(file.File) {
			if call, ok := node.(*ast.CallExpr); ok && setsUp[file.Package.Dir] && makesPlainManager(program.NameOf(typeutil.Callee(file.Info(), call))) {
				site, _ := a.SiteAt(call.Lparen)
				a.rewriteTestManager(site)
			} else if ok && setsUp[file.Package.Dir] {
				called[program.NameOf(typeutil.Callee(file.Info(), call))] = true
			}
		}
	}
	// Those tests may also get their manager from a package of helpers.
	helpers := a.Reach(slices.DeleteFunc(slices.Clone(a.Functions), func(fn *ssa.Function) bool { return fn.Object() == nil || !called[program.NameOf(fn.Object())] }), nil)
	for _, m := range a.managers {
		if helpers.Has(m.call.Parent()) {
			a.rewriteHelpersManager(m)
		}
	}
	if !a.manager.adopted {
		for _, path := range a.Ignored {
			a.notef("%s makes a manager, and build tags leave it out. If it sets up a sharded controller, run this again with GOFLAGS=-tags=TAG.", a.relative(path))
		}
	}
}

// takesManager reports whether a function is given a manager, as a parameter or in a struct.
func takesManager(fn *ssa.Function) bool {
	return slices.ContainsFunc(fn.Params, func(parameter *ssa.Parameter) bool {
		fields, ok := program.Deref(parameter.Type()).Underlying().(*types.Struct)
		return isManager(parameter.Type()) || ok && slices.ContainsFunc(slices.Collect(fields.Fields()), func(field *types.Var) bool { return isManager(field.Type()) })
	})
}

func (a *adoption) rewriteHelpersManager(m *manager) {
	if m.forTests && !m.adopted {
		a.rewriteTestManager(m.site)
		m.adopted = true
	}
}

func (a *adoption) rewriteTestManager(site program.Site) {
	file := a.edits.File(site.File)
	options := fmt.Sprintf(`%s.Options{Operator: %q, LeaseNamespace: "default", Environment: "prod"}`,
		file.Import(libraryPackage, "envshard", site.Pos()), cmp.Or(a.Operator, "test"))
	switch statement, _ := site.Statement(); statement.(type) {
	case *ast.IfStmt, *ast.ForStmt, *ast.SwitchStmt: // There a brace would open the block.
		options = "(" + options + ")"
	}
	file.Replace(site.Fun.Pos(), site.Fun.End(), options+".NewManager")
}
