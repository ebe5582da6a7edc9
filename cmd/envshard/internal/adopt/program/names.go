package program

import (
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"
)

// A Name identifies a function, a method or a type.
type Name struct {
	Package string
	// Type is the type itself, or a method's receiver.
	Type string
	Func string
}

// Is reports whether this is one of some functions of a package. A method is written Type.Method.
func (n Name) Is(pkg string, functions ...string) bool {
	return n.Package == pkg && slices.Contains(functions, n.String())
}

// In reports whether the package is one of some, or below one.
func (n Name) In(packages ...string) bool {
	return slices.ContainsFunc(packages, func(pkg string) bool { return n.Package == pkg || strings.HasPrefix(n.Package, pkg+"/") })
}

func (n Name) String() string { return strings.Trim(n.Type+"."+n.Func, ".") }

// Called returns the name of what a call calls, as far as the call itself says.
func Called(call ssa.CallInstruction) Name {
	common := call.Common()
	if common.IsInvoke() {
		return NameOf(common.Method)
	}
	// A method value has no name here. The call in its wrapper has, and has the receiver too.
	switch callee := common.Value.(type) {
	case *ssa.Function:
		return NameOf(callee.Object())
	case *ssa.Builtin:
		return Name{Package: "builtin", Func: callee.Name()}
	case *ssa.UnOp:
		// ctrl.NewManager and its like are variables that hold functions.
		if global, ok := callee.X.(*ssa.Global); ok && callee.Op == token.MUL {
			return NameOf(global.Object())
		}
	}
	return Name{}
}

// NameOf returns the name of a function, or of a variable that holds one.
func NameOf(object types.Object) Name {
	if object == nil || object.Pkg() == nil {
		return Name{}
	}
	name := Name{Package: object.Pkg().Path(), Func: object.Name()}
	if fn, ok := object.(*types.Func); ok && fn.Signature().Recv() != nil {
		name.Type = TypeName(fn.Signature().Recv().Type()).Type
	}
	return name
}

// TypeName returns the name of a type, or of the type that it points to.
func TypeName(t types.Type) Name {
	if named, ok := Deref(t).(*types.Named); ok && named.Obj().Pkg() != nil {
		return Name{Package: named.Obj().Pkg().Path(), Type: named.Obj().Name()}
	}
	return Name{}
}

// Deref returns the type that t points to, or else t.
func Deref(t types.Type) types.Type {
	if pointer, ok := types.Unalias(t).(*types.Pointer); ok {
		t = pointer.Elem()
	}
	return types.Unalias(t)
}

// IsContext reports whether a type is context.Context.
func IsContext(t types.Type) bool { return TypeName(t).Is("context", "Context") }

// Arguments returns a call's arguments. A method's receiver is the first.
func Arguments(call ssa.CallInstruction) []ssa.Value {
	common := call.Common()
	if common.IsInvoke() {
		return append([]ssa.Value{common.Value}, common.Args...)
	}
	return common.Args
}

// FieldOf returns a field of a struct, or of one that is pointed to. It is nil
// if the struct is a type parameter.
func FieldOf(v ssa.Value, index int) *types.Var {
	t := v.Type().Underlying()
	if pointer, ok := t.(*types.Pointer); ok {
		t = pointer.Elem().Underlying()
	}
	if fields, ok := t.(*types.Struct); ok {
		return fields.Field(index).Origin()
	}
	return nil
}
