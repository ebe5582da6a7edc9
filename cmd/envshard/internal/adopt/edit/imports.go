package edit

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Import returns the name by which a package is known at a position. If there
// is none, it imports the package under the wanted name, or one like it.
func (f *File) Import(pkg, wanted string, at token.Pos) string {
	for _, spec := range f.Imports {
		if name := f.Info().PkgNameOf(spec); name != nil && name.Imported().Path() == pkg && f.Lookup(name.Name(), at) == name {
			return name.Name()
		}
	}
	if name, added := f.imports[pkg]; added {
		return name
	}
	// No local variable of the file may hide the name, since later calls get it too.
	name := wanted
	for i := 2; f.declares(name); i++ {
		name = wanted + strconv.Itoa(i)
	}
	f.imports[pkg] = name
	if name == path.Base(pkg) && !strings.HasPrefix(name, "v1") {
		f.addImport(pkg, strconv.Quote(pkg))
	} else {
		f.addImport(pkg, name+" "+strconv.Quote(pkg))
	}
	return name
}

func (f *File) declares(name string) bool {
	var inScope func(*types.Scope) bool
	inScope = func(scope *types.Scope) bool {
		return scope.Lookup(name) != nil || slices.ContainsFunc(slices.Collect(scope.Children()), inScope)
	}
	for _, added := range f.imports {
		if added == name {
			return true
		}
	}
	return f.Package.Types.Scope().Lookup(name) != nil || inScope(f.Info().Scopes[f.File.File])
}

// addImport puts a standard package beside the first import, and any other
// beside the first from Kubernetes. Within that group, it keeps the order.
func (f *File) addImport(pkg, text string) {
	beside := 0
	if !isStandard(pkg) {
		beside = slices.IndexFunc(f.Imports, func(spec *ast.ImportSpec) bool {
			return strings.Contains(spec.Path.Value, "k8s.io/") && (spec.Name == nil || spec.Name.Name != "_")
		})
	}
	if beside < 0 || len(f.Imports) == 0 {
		f.Insert(f.Name.End(), "\n\nimport "+text)
		return
	}
	spec := f.Imports[beside]
	for _, node := range f.Around(spec.Path.Pos()) {
		if declaration, ok := node.(*ast.GenDecl); ok && !declaration.Lparen.IsValid() {
			f.InsertBefore(declaration, "import "+text)
			return
		} else if ok && isStandard(pkg) && !isStandard(spec.Path.Value) {
			f.Insert(declaration.Lparen+1, "\n\t"+text+"\n")
			return
		}
	}
	f.InsertBefore(spec, text) // gofmt sorts the group.
}

func isStandard(pkg string) bool {
	host, _, _ := strings.Cut(pkg, "/")
	return !strings.Contains(host, ".")
}

// dropUnusedImports takes out the imports whose last use the edits have taken away.
func (f *File) dropUnusedImports(text []byte) ([]byte, error) {
	fset := token.NewFileSet()
	edited, err := parser.ParseFile(fset, f.Path, text, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	used := map[string]bool{"_": true, ".": true, "C": true}
	for node := range ast.Preorder(edited) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			used[types.ExprString(selector.X)] = true
		}
	}
	unused := func(spec *ast.ImportSpec) bool {
		return slices.ContainsFunc(f.Imports, func(original *ast.ImportSpec) bool {
			name := f.Info().PkgNameOf(original)
			return name != nil && !used[name.Name()] && original.Path.Value == spec.Path.Value && original.Name.String() == spec.Name.String()
		})
	}
	lines := fset.File(edited.Pos())
	for _, declaration := range slices.Backward(edited.Decls) {
		imports, ok := declaration.(*ast.GenDecl)
		if !ok || imports.Tok != token.IMPORT {
			continue
		}
		for _, spec := range slices.Backward(imports.Specs) {
			if line := lines.PositionFor(spec.Pos(), false).Line; unused(spec.(*ast.ImportSpec)) && line < lines.LineCount() {
				text = slices.Delete(text, lines.Offset(lines.LineStart(line)), lines.Offset(lines.LineStart(line+1)))
			}
		}
	}
	return text, nil
}
