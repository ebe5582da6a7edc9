package adopt

import (
	"go/ast"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
	"golang.org/x/tools/go/types/typeutil"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/findings"
	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// mend puts a finding right if that takes no judgement, and reports whether it has.
func (a *adoption) mend(f *findings.Finding) bool {
	if f.Call == nil {
		return false
	}
	site, ok := a.SiteOf(f.Call)
	if !ok || ast.IsGenerated(site.File.File) {
		return false
	} else if f.Rule == findings.Context {
		return a.mendContext(site)
	}
	return a.mendClient(f.Call, site)
}

// mendContext passes the context of the nearest function that has one, and names that if it has no name.
func (a *adoption) mendContext(site program.Site) bool {
	file := a.edits.File(site.File)
	for i, node := range site.Around {
		var parameters *ast.FieldList
		switch function := node.(type) {
		case *ast.FuncLit:
			parameters = function.Type.Params
		case *ast.FuncDecl:
			parameters = function.Type.Params
		default:
			continue
		}
		for _, parameter := range parameters.List {
			if !program.IsContext(file.Info().TypeOf(parameter.Type)) || len(parameter.Names) != 1 {
				continue
			}
			declared := parameter.Names[0]
			name := declared.Name
			if name == "_" {
				if name = a.contextNames[declared]; name == "" {
					if name = file.NewName("ctx", site.Pos()); name != "ctx" {
						name = file.NewName("reconcileCtx", site.Pos())
					}
					a.contextNames[declared] = name
				}
				file.Replace(declared.Pos(), declared.End(), name)
			} else if file.Lookup(name, site.Pos()) != file.Info().Defs[declared] || mayHaveEnded(site, node, declared) {
				return false
			}
			file.Replace(site.Pos(), site.End(), name)
			return true
		}
		if literal, ok := node.(*ast.FuncLit); ok && !runsAtOnce(file.Info(), literal, site.Around[i+1]) {
			return false
		}
	}
	return false
}

// runsAtOnce reports whether a function literal is called where it stands, or by a function
// that keeps nothing. Any other may run when the context of the function around it has ended.
func runsAtOnce(info *types.Info, literal *ast.FuncLit, parent ast.Node) bool {
	call, ok := parent.(*ast.CallExpr)
	if !ok {
		return false
	}
	name := program.NameOf(typeutil.Callee(info, call))
	return call.Fun == literal || name.Is(program.ControllerRuntime, "CreateOrUpdate") ||
		name.In("k8s.io/client-go/util/retry", "k8s.io/apimachinery/pkg/util/wait", controllerPackage+"/controllerutil", "golang.org/x/sync/errgroup", "slices") ||
		name.Is("sync", "WaitGroup.Go") || name.Is("k8s.io/client-go/util/workqueue", "ParallelizeUntil")
}

// mayHaveEnded reports whether a function has, before a site, asked whether its parameter has
// ended, or given it a context that it may cancel itself. An empty context is then a choice.
func mayHaveEnded(site program.Site, function ast.Node, parameter *ast.Ident) bool {
	info := site.File.Info()
	isParameter := func(e ast.Expr) bool {
		ident, ok := e.(*ast.Ident)
		return ok && info.Uses[ident] == info.Defs[parameter]
	}
	for node := range ast.Preorder(function) {
		if node.End() > site.Pos() {
			continue
		}
		switch node := node.(type) {
		case *ast.AssignStmt:
			if len(node.Lhs) == 2 && isParameter(node.Lhs[0]) && program.TypeName(info.TypeOf(node.Lhs[1])).In("context") {
				return true
			}
		case *ast.SelectorExpr:
			if isParameter(node.X) && (node.Sel.Name == "Err" || node.Sel.Name == "Done") {
				return true
			}
		}
	}
	return false
}

// mendClient has a client made from the manager's config, where the manager is at hand.
func (a *adoption) mendClient(made ssa.CallInstruction, site program.Site) bool {
	i := slices.IndexFunc(made.Common().Args, findings.IsConfig)
	config := made.Common().Args[i]
	var changes []ssa.Instruction
	var loads []*ssa.Call
	for _, source := range program.Sources[*ssa.Call](a.Program, config) {
		if !a.Opaque(source) {
			continue
		}
		loads = append(loads, source)
		for _, use := range a.Uses(source) {
			if changesConfig(use) {
				changes = append(changes, use)
			}
		}
	}
	if len(loads) != 1 { // A copy is made to be changed, and two sources are a choice.
		return false
	}

	// The client shares the manager's config, which is not changed once the manager is made.
	if a.SameValue(config, a.manager.config()) {
		mgr := a.managerInScope(site)
		if mgr == "" || made.Parent() != a.manager.call.Parent() || len(site.Args) != len(made.Common().Args) ||
			slices.ContainsFunc(changes, func(change ssa.Instruction) bool {
				return change.Parent() == made.Parent() && change.Pos() > a.manager.site.Pos()
			}) {
			return false
		}
		a.edits.File(site.File).Replace(site.Args[i].Pos(), site.Args[i].End(), mgr+".GetConfig()")
		return true
	}

	// The config is loaded a second time.
	load, ok := a.SiteOf(loads[0])
	if !ok || program.Called(loads[0]).Func != "GetConfigOrDie" || a.managerInScope(load) == "" {
		return false
	}
	file, text := a.edits.File(load.File), a.managerInScope(load)+".GetConfig()"
	if len(changes) > 0 {
		text = file.Import("k8s.io/client-go/rest", "rest", load.Pos()) + ".CopyConfig(" + text + ")"
	}
	file.Replace(load.Pos(), load.End(), text)
	return true
}

// changesConfig reports whether a use of a rest.Config sets something in it.
func changesConfig(use ssa.Instruction) bool {
	if call, ok := use.(*ssa.Call); ok {
		return program.Called(call).Is("k8s.io/client-go/rest", "Config.Wrap", "AddUserAgent", "SetKubernetesDefaults", "LoadTLSFiles")
	}
	field, ok := use.(*ssa.FieldAddr)
	return ok && findings.IsConfig(field.X) && isStoredTo(field)
}

// isStoredTo looks into nested fields too.
func isStoredTo(field *ssa.FieldAddr) bool {
	return slices.ContainsFunc(*field.Referrers(), func(use ssa.Instruction) bool {
		inner, nested := use.(*ssa.FieldAddr)
		_, stores := use.(*ssa.Store)
		return stores || (nested && isStoredTo(inner))
	})
}

// managerInScope returns the name of a variable that holds a manager by the time of a call, or "".
func (a *adoption) managerInScope(site program.Site) string {
	if site.Function() == a.manager.site.Function() && site.Pos() < a.manager.site.End() {
		return ""
	}
	if v := site.File.Variable(site.Pos(), func(v *types.Var) bool { return isManager(v.Type()) }); v != nil {
		return v.Name()
	}
	return ""
}
