package adopt

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/edit"
	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// obstacleToRewrite says what the library's call needs that is not at hand where the controller is built, or returns "".
func (a *adoption) obstacleToRewrite(c *Controller) string {
	const byHand = " Pass it to controller.Complete yourself."
	_, selected := c.site.Fun.(*ast.SelectorExpr)
	_, copied := a.objectAsWritten(c)
	switch {
	case !selected && program.Called(c.call).Package == builderPackage || len(c.site.Args) != c.call.Call.Signature().Params().Len():
		return "The call that builds it has an unusual form." + byHand
	case a.managerAt(c) == "":
		return "No manager is in scope where it is built." + byHand
	case c.object != nil && !copied && kindType(c) == nil:
		return "The object of its kind is not in scope where it is built." + byHand
	}
	return ""
}

// managerAt returns the controller's manager, as Go that holds where it is built, or "".
func (a *adoption) managerAt(c *Controller) string {
	file := a.edits.File(c.site.File)
	if program.Called(c.call).Package == controllerPackage {
		return file.Text(c.site.Args[1])
	}
	// The builder's own argument is best, since it may be a field.
	for _, start := range program.Sources[*ssa.Call](a.Program, c.call.Call.Args[0]) {
		if site, ok := a.SiteOf(start); ok && a.Opaque(start) && len(site.Args) == 1 && site.Function() == c.site.Function() &&
			isManager(file.Info().TypeOf(site.Args[0])) && meansTheSame(site.Args[0], c.site) {
			return file.Text(site.Args[0])
		}
	}
	if v := file.Variable(c.site.Pos(), func(v *types.Var) bool { return isManager(v.Type()) }); v != nil {
		return v.Name()
	}
	return ""
}

func isManager(t types.Type) bool { return program.TypeName(t).Is(managerPackage, "Manager") }

// objectAsWritten returns the text of the controller's object, if that means the same where the controller is built.
func (a *adoption) objectAsWritten(c *Controller) (string, bool) {
	if c.objectCall == nil {
		return "", false
	}
	site, ok := a.SiteOf(c.objectCall)
	if !ok || site.File != c.site.File {
		return "", false
	}
	object := site.Args[0]
	if program.Called(c.objectCall).Type == "" { // This is source.Kind, which takes a cache first.
		object = site.Args[1]
	}
	return a.edits.File(site.File).Text(object), meansTheSame(object, c.site)
}

// meansTheSame reports whether an expression could be repeated at a site in its file.
func meansTheSame(expression ast.Expr, at program.Site) bool {
	for node := range ast.Preorder(expression) {
		if ident, ok := node.(*ast.Ident); ok {
			// The name of a field or a method is in no scope, and means the same everywhere.
			if meant := at.File.Lookup(ident.Name, ident.Pos()); meant == at.File.Info().Uses[ident] && meant != at.File.Lookup(ident.Name, at.Pos()) {
				return false
			}
		}
	}
	return true
}

// kindType returns the struct type of the controller's object, if an empty one says what its kind is.
func kindType(c *Controller) *types.TypeName {
	named, ok := program.Deref(unboxed(c.object).Type()).(*types.Named)
	if !ok || types.IsInterface(named) || program.TypeName(named).In("k8s.io/apimachinery") {
		return nil
	}
	return named.Obj()
}

func (a *adoption) objectAt(c *Controller) string {
	if c.object == nil {
		return "nil"
	}
	if text, ok := a.objectAsWritten(c); ok {
		return text
	}
	kind := kindType(c)
	if kind.Pkg() == c.site.File.Package.Types {
		return "&" + kind.Name() + "{}"
	}
	return "&" + a.edits.File(c.site.File).Import(kind.Pkg().Path(), kind.Pkg().Name(), c.site.Pos()) + "." + kind.Name() + "{}"
}

func (a *adoption) rewriteController(c *Controller) {
	file, site := a.edits.File(c.site.File), c.site
	library := file.Import(libraryPackage, "envshard", site.Pos())
	mgr, object, option := a.managerAt(c), a.objectAt(c), ""
	if c.Placement == Unclaimed {
		option = ", " + library + ".Unclaimed()"
	}
	if program.Called(c.call).Package == controllerPackage {
		wrapNew(file, site, library+".Build("+mgr, object, option)
		return
	}

	method := site.Fun.(*ast.SelectorExpr)
	builder, opening, between := method.X, library+"."+method.Sel.Name+"("+mgr+", ", ", "+object+", "
	if method.Sel.Name == "Build" {
		between = ".Build" + between
	}
	if option != "" {
		file.Insert(site.Args[0].End(), option)
	}
	dot := builder.End() + token.Pos(strings.Index(file.Between(builder.End(), method.Sel.Pos()), "."))
	statement, _ := site.Statement()
	if _, named := builder.(*ast.Ident); named || !comesFirst(site.CallExpr, statement) {
		file.Insert(builder.Pos(), opening)
		file.Replace(dot, dot+1, strings.TrimSuffix(between, " "))
		file.Replace(method.Sel.Pos(), site.Lparen+1, " ")
		return
	}
	// A chain of calls reads better as a statement of its own.
	name := file.NewName("b", site.Pos())
	rest := file.Between(statement.Pos(), builder.Pos()) + opening + name + between
	file.Replace(statement.Pos(), builder.Pos(), name+" := ")
	if file.Line(dot) == file.Line(method.Sel.Pos()) {
		file.Replace(dot, site.Lparen+1, "\n"+file.Indent(statement.Pos())+rest)
	} else {
		file.Replace(dot, dot+1, "")
		file.Replace(method.Sel.Pos()-token.Pos(len(file.Indent(method.Sel.Pos()))), site.Lparen+1, file.Indent(statement.Pos())+rest)
	}
}

// comesFirst reports whether a call is the first thing that a statement works out.
func comesFirst(call ast.Expr, statement ast.Stmt) bool {
	switch statement := statement.(type) {
	case *ast.ReturnStmt:
		return statement.Results[0] == call
	case *ast.AssignStmt:
		return statement.Rhs[0] == call
	case *ast.ExprStmt:
		return statement.X == call
	case *ast.IfStmt:
		return comesFirst(call, statement.Init)
	}
	return false
}

// wrapNew puts a call of controller.New inside one of Build, which gives it the reconciler to use.
func wrapNew(file *edit.File, site program.Site, opening, object, option string) {
	parameter, options := file.NewName("sharded", site.Pos()), site.Args[2]
	indent := "\n" + file.Indent(site.Pos())
	opening += fmt.Sprintf(", func(%s %s.Reconciler) (%s.Controller, error) {%s\t",
		parameter, file.Import(reconcilePackage, "reconcile", site.Pos()), file.Import(controllerPackage, "controller", site.Pos()), indent)

	var reconciler string
	if literal, ok := options.(*ast.CompositeLit); ok {
		if i := slices.IndexFunc(literal.Elts, func(e ast.Expr) bool { return strings.HasPrefix(file.Text(e), "Reconciler:") }); i >= 0 {
			reconciler = file.Move(literal.Elts[i].(*ast.KeyValueExpr).Value, parameter)
		}
	}
	if reconciler == "" {
		copied := file.NewName("shardedOptions", site.Pos())
		original := file.Move(options, copied)
		opening += fmt.Sprintf("%s := %s%s\t%[1]s.Reconciler = %[4]s%[3]s\t", copied, original, indent, parameter)
		reconciler = original + ".Reconciler"
	}
	file.Insert(site.Pos(), opening+"return ")
	file.Insert(site.End(), indent+"}, "+object+", "+reconciler+option+")")
}
