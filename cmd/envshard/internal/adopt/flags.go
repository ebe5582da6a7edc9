package adopt

import (
	"fmt"
	"go/ast"
	"go/token"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/edit"
	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

const (
	pflagPackage = "github.com/spf13/pflag"
	cobraPackage = "github.com/spf13/cobra"
)

// libraryFlags are those of BindFlags. The CLI does not link the library, so a test compares them.
var libraryFlags = []string{
	"cache", "canary-interval", "canary-namespace", "canary-selector", "canary-steps", "crash-note", "default-environment",
	"drain-timeout", "environment", "former-finalizer", "give-up-after", "lease-duration", "lease-namespace", "orphan-grace",
}

// A binding is where the library's flags join the operator's. That is as late
// as can be, so that a flag which the operator has too stays its own.
type binding struct {
	file *edit.File
	// before is the statement that they are added before, in block.
	before ast.Stmt
	block  ast.Node
	// Without such a statement they are added at the position at, between two texts.
	at            token.Pos
	opens, closes string
	// set is the flag set, as Go. It is a pflag.FlagSet unless standard.
	set      string
	standard bool
}

// bindFlags declares the library's options and binds their flags. It returns the variable's name.
func (a *adoption) bindFlags() string {
	site := a.manager.site
	file := a.edits.File(site.File)
	name := file.NewName("shards", site.Pos())
	options := fmt.Sprintf("%s.Options{Operator: %q, LeaseNamespace: %q}", file.Import(libraryPackage, "envshard", site.Pos()), a.Operator, a.LeaseNamespace)

	b := a.cobraBinding()
	if b == nil {
		b = a.parseBinding()
	}
	if b == nil {
		b = &binding{file: file, standard: true, set: newFlagSet(file, site.Pos())}
		b.before, b.block = site.Statement()
		a.notef("No flags are parsed in the package of %s, so only the variables such as ENVSHARD_ENVIRONMENT set the library's options. "+
			"For flags too, give the operator's flag set to BindFlags before it is parsed.", a.where(site.Pos()))
	}
	at := b.at - 1
	if b.before != nil {
		at = b.before.Pos()
	}
	lines := []string{name + ".BindFlags(" + b.set + ")"}
	if !b.standard {
		set := b.file.NewName("shardFlags", at)
		lines = []string{set + " := " + newFlagSet(b.file, at), name + ".BindFlags(" + set + ")", b.set + ".AddGoFlagSet(" + set + ")"}
	}

	if b.before != nil && slices.Contains(site.Around, b.block) && at <= site.Pos() {
		lines = slices.Insert(lines, 0, name+" := "+options)
	} else {
		file.InsertBefore(site.Around[len(site.Around)-2], "// "+name+" makes this process one instance of the operator.", "var "+name+" = "+options, "")
	}
	if b.before != nil {
		b.file.InsertBefore(b.before, lines...)
	} else {
		b.file.Insert(b.at, b.opens+"\n\t"+strings.Join(lines, "\n\t")+b.closes)
	}
	return name
}

func newFlagSet(file *edit.File, at token.Pos) string {
	name := "flag"
	if file.Lookup(name, at) != nil {
		name = "goflag"
	}
	return fmt.Sprintf("%s.NewFlagSet(\"envshard\", %[1]s.ContinueOnError)", file.Import("flag", name, at))
}

// besideManager returns the functions that can see a variable which is declared beside the manager.
func (a *adoption) besideManager() []*ssa.Function {
	return slices.DeleteFunc(slices.Clone(a.Functions), func(fn *ssa.Function) bool { return fn.Pkg != a.manager.call.Parent().Pkg })
}

// parseBinding finds where the flags are parsed. It prefers the manager's own function.
func (a *adoption) parseBinding() *binding {
	var found *program.Site
	var name program.Name
	for call := range program.Calls(a.besideManager()...) {
		called := program.Called(call)
		if !called.Is("flag", "Parse", "FlagSet.Parse") && !called.Is(pflagPackage, "Parse", "FlagSet.Parse") {
			continue
		}
		site, ok := a.SiteOf(call)
		if !ok || site.Function() == nil || parsesNothing(site) {
			continue
		} else if _, selected := site.Fun.(*ast.SelectorExpr); !selected {
			continue
		}
		if own := a.manager.site.Function(); found == nil || found.Function() != own && site.Function() == own {
			found, name = &site, called
		}
	}
	if found == nil {
		return nil
	}
	b := &binding{file: a.edits.File(found.File), standard: name.Package == "flag"}
	b.before, b.block = found.Statement()
	if b.set = b.file.Text(found.Fun.(*ast.SelectorExpr).X); name.Type == "" {
		b.set += ".CommandLine"
	}
	return b
}

// parsesNothing recognises the call by which programs keep glog from complaining, once pflag has its flags.
func parsesNothing(site program.Site) bool {
	if len(site.Args) == 0 {
		return false
	}
	literal, ok := site.Args[0].(*ast.CompositeLit)
	return (ok && len(literal.Elts) == 0) || site.File.Info().Types[site.Args[0]].IsNil()
}

// noteHiddenFlags names the persistent flags of other commands that have the name of one of the library's.
func (a *adoption) noteHiddenFlags(command ssa.Value) {
	for call := range program.Instructions[*ssa.Call](a.Functions...) {
		if !program.Called(call).Is(cobraPackage, "Command.PersistentFlags") || a.SameValue(call.Call.Args[0], command) {
			continue
		}
		for _, use := range a.Uses(call) {
			defines, ok := use.(*ssa.Call)
			if !ok {
				continue
			}
			// A flag's name is the first text that is given.
			at := slices.IndexFunc(defines.Call.Args, func(v ssa.Value) bool { return a.constantText(v) != "" })
			if at >= 0 && slices.Contains(libraryFlags, a.constantText(defines.Call.Args[at])) {
				a.notef("If the manager's command inherits the flag --%s at %s, the library's flag of that name now hides it. Define yours on that command too, before the library's.",
					a.constantText(defines.Call.Args[at]), a.where(defines.Pos()))
			}
		}
	}
}

// cobraBinding finds the command that runs the manager. The library's flags are persistent,
// since cobra then prefers the command's own, be those persistent or not.
func (a *adoption) cobraBinding() *binding {
	for command := range program.Instructions[*ssa.Alloc](a.besideManager()...) {
		if !program.TypeName(command.Type()).Is(cobraPackage, "Command") {
			continue
		}
		var run []*ssa.Function
		for _, v := range slices.Concat(a.Assigned(command, "Run"), a.Assigned(command, "RunE")) {
			run = append(run, program.Sources[*ssa.Function](a.Program, v)...)
		}
		if source := a.FileAt(command.Pos()); source != nil && a.Reach(run, nil).Has(a.manager.call.Parent()) {
			a.noteHiddenFlags(command)
			return bindToCommand(a.edits.File(source), source.Around(command.Pos()))
		}
	}
	return nil
}

// bindToCommand is given the nodes around a command's literal.
func bindToCommand(file *edit.File, around []ast.Node) *binding {
	i := slices.IndexFunc(around, func(node ast.Node) bool { _, ok := node.(*ast.UnaryExpr); return ok })
	if i < 0 {
		return nil
	}
	literal := around[i].(ast.Expr)
	var variable ast.Expr
	switch parent := around[i+1].(type) {
	case *ast.ReturnStmt:
		if len(parent.Results) > 1 {
			return nil
		}
		// The command needs a name, and the flags go between that and a new return statement.
		name := file.NewName("cmd", parent.Pos())
		file.Replace(parent.Pos(), literal.Pos(), name+" := ")
		return &binding{file: file, at: parent.End(), closes: "\n\treturn " + name, set: name + ".PersistentFlags()"}
	case *ast.AssignStmt:
		variable = parent.Lhs[max(0, slices.Index(parent.Rhs, literal))]
	case *ast.ValueSpec:
		variable = parent.Names[max(0, slices.Index(parent.Values, literal))]
	default:
		return nil
	}
	// For a variable of the package, they go in an init function that comes after the file's own.
	b := &binding{file: file, at: file.FileEnd, opens: "\nfunc init() {", closes: "\n}\n", set: file.Text(variable) + ".PersistentFlags()"}
	for _, node := range around[i:] {
		if block, ok := node.(*ast.BlockStmt); ok {
			// The flags go before the statement that runs the command, or else before the last.
			later := slices.DeleteFunc(slices.Clone(block.List), func(s ast.Stmt) bool { return s.Pos() < literal.End() })
			if len(later) == 0 {
				return nil
			}
			b.block, b.before = block, later[len(later)-1]
			if i := slices.IndexFunc(later, executes); i >= 0 {
				b.before = later[i]
			}
			break
		}
	}
	return b
}

func executes(statement ast.Stmt) bool {
	for node := range ast.Preorder(statement) {
		if selector, ok := node.(*ast.SelectorExpr); ok && slices.Contains([]string{"Execute", "ExecuteC", "ExecuteContext", "ExecuteContextC"}, selector.Sel.Name) {
			return true
		}
	}
	return false
}
