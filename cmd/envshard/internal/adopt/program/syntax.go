package program

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ast/astutil"
	"golang.org/x/tools/go/ssa"
)

// FileAt returns the file of the module that has a position, or nil.
func (p *Program) FileAt(pos token.Pos) *File { return p.byLines[p.Fset.File(pos)] }

// A Site is a call as it is written.
type Site struct {
	*ast.CallExpr
	File *File
	// Around has the nodes that enclose the call, from the innermost.
	Around []ast.Node
}

// SiteOf returns the syntax of a call. It reports false for one that the compiler made.
func (p *Program) SiteOf(call ssa.CallInstruction) (Site, bool) { return p.SiteAt(call.Common().Pos()) }

// SiteAt returns the call whose opening parenthesis is at a position.
func (p *Program) SiteAt(lparen token.Pos) (Site, bool) {
	if file := p.FileAt(lparen); file != nil {
		path := file.Around(lparen)
		for i, node := range path {
			if call, ok := node.(*ast.CallExpr); ok && call.Lparen == lparen {
				return Site{call, file, path[i+1:]}, true
			}
		}
	}
	return Site{}, false
}

// Around returns the nodes that enclose a position, from the innermost.
func (f *File) Around(pos token.Pos) []ast.Node {
	path, _ := astutil.PathEnclosingInterval(f.File, pos, pos+1)
	return path
}

// Info returns the types of the file's expressions.
func (f *File) Info() *types.Info { return f.Package.TypesInfo }

// Lookup returns what a name means at a position, or nil.
func (f *File) Lookup(name string, pos token.Pos) types.Object {
	_, object := f.Info().Scopes[f.File].Innermost(pos).LookupParent(name, pos)
	return object
}

// Variable returns the innermost local variable of a wanted kind that is in scope at a position, or nil.
func (f *File) Variable(pos token.Pos, wanted func(*types.Var) bool) *types.Var {
	top := f.Info().Scopes[f.File]
	for scope := top.Innermost(pos); scope != nil && scope != top; scope = scope.Parent() {
		for _, name := range scope.Names() {
			if v, ok := scope.Lookup(name).(*types.Var); ok && f.Lookup(name, pos) == v && wanted(v) {
				return v
			}
		}
	}
	return nil
}

// Statement returns the statement of a block that the call is part of, and
// that block or case. Both are nil for a call outside any function.
func (s Site) Statement() (statement ast.Stmt, block ast.Node) {
	for i, node := range s.Around[:len(s.Around)-1] {
		switch parent := s.Around[i+1].(type) {
		case *ast.BlockStmt, *ast.CaseClause, *ast.CommClause:
			switch node := node.(type) {
			case *ast.CaseClause, *ast.CommClause:
			case ast.Stmt:
				return node, parent
			}
		}
	}
	return nil, nil
}

// Function returns the declaration of the function that the call is in, or nil.
func (s Site) Function() *ast.FuncDecl {
	for _, node := range slices.Backward(s.Around) {
		if function, ok := node.(*ast.FuncDecl); ok {
			return function
		}
	}
	return nil
}
