package program

import (
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// A Node is somewhere that a value can be: an SSA value, one part of a tuple, or
// a field. A field is one node for all the structs of its type. A variable is one
// node with its address, and a slice, map or channel with its elements.
type Node struct {
	Value ssa.Value
	Index int
	Field *types.Var
}

// flow has an edge wherever a value is copied from one node to another.
type flow struct{ from, to map[Node][]Node }

func (f flow) connect(from, to Node) {
	f.to[from], f.from[to] = append(f.to[from], to), append(f.from[to], from)
}

func (p *Program) findFlow() {
	p.flow = flow{map[Node][]Node{}, map[Node][]Node{}}
	assign := func(from, to ssa.Value) { p.flow.connect(Node{Value: from}, Node{Value: to}) }
	for instruction := range Instructions[ssa.Instruction](p.Functions...) {
		switch in := instruction.(type) {
		case *ssa.ChangeInterface, *ssa.ChangeType, *ssa.Convert, *ssa.MakeInterface, *ssa.TypeAssert,
			*ssa.Slice, *ssa.Index, *ssa.IndexAddr, *ssa.Lookup, *ssa.Range, *ssa.UnOp:
			assign(*in.Operands(nil)[0], in.(ssa.Value))
		case *ssa.Phi:
			for _, edge := range in.Edges {
				assign(edge, in)
			}
		case *ssa.Next:
			p.flow.connect(Node{Value: in.Iter}, Node{Value: in, Index: 2})
		case *ssa.Extract:
			p.flow.connect(Node{Value: in.Tuple, Index: in.Index}, Node{Value: in})
		case *ssa.Field:
			p.flow.connect(Node{Field: FieldOf(in.X, in.Field)}, Node{Value: in})
		case *ssa.FieldAddr:
			p.flow.connect(Node{Field: FieldOf(in.X, in.Field)}, Node{Value: in})
		case *ssa.Store:
			p.flow.connect(Node{Value: in.Val}, holder(in.Addr))
		case *ssa.MapUpdate:
			p.flow.connect(Node{Value: in.Value}, holder(in.Map))
		case *ssa.MakeClosure:
			assign(in.Fn, in)
			for i, variable := range in.Fn.(*ssa.Function).FreeVars {
				assign(in.Bindings[i], variable)
				assign(variable, in.Bindings[i]) // The closure may assign to it.
			}
		case ssa.CallInstruction:
			p.connectCall(in)
		}
	}
}

// holder returns the variable or field that a write through v ends up in.
func holder(v ssa.Value) Node {
	switch v := v.(type) {
	case *ssa.FieldAddr:
		return Node{Field: FieldOf(v.X, v.Field)}
	case *ssa.IndexAddr:
		return holder(v.X)
	case *ssa.UnOp:
		if v.Op == token.MUL {
			return holder(v.X)
		}
	}
	return Node{Value: v}
}

func (p *Program) connectCall(call ssa.CallInstruction) {
	arguments, result := Arguments(call), call.Value()
	for _, callee := range p.callees[call] {
		for i, parameter := range callee.Params {
			p.flow.connect(Node{Value: arguments[i]}, Node{Value: parameter})
		}
		for exit := range Instructions[*ssa.Return](callee) {
			for i, value := range exit.Results {
				if result != nil {
					p.flow.connect(Node{Value: value}, Node{Value: result, Index: i})
				}
			}
		}
	}
	if result == nil || len(arguments) == 0 {
		return
	}
	switch name := Called(call); {
	case name.Is("builtin", "append"):
	case name.Package == "context" && IsContext(arguments[0].Type()) && name.Type == "" && name.Func != "WithoutCancel",
		name.Is("k8s.io/client-go/rest", "CopyConfig", "AddUserAgent"),
		name.Package == ControllerRuntime+"/pkg/builder" && name.Type == "TypedBuilder" && types.Identical(result.Type(), arguments[0].Type()):
		arguments = arguments[:1]
	default:
		return
	}
	// These functions of dependencies return what they were given, or something that stands for it.
	for _, argument := range arguments {
		p.flow.connect(Node{Value: argument}, Node{Value: result})
	}
}

func anyNode(Node) bool { return true }

// closure returns start, and what the edges lead to by way of wanted nodes.
func closure(start Node, edges map[Node][]Node, wanted func(Node) bool) []Node {
	found, seen := []Node{start}, map[Node]bool{start: true}
	for i := 0; i < len(found); i++ {
		for _, next := range edges[found[i]] {
			if !seen[next] && wanted(next) {
				seen[next], found = true, append(found, next)
			}
		}
	}
	return found
}

// Upstream returns n and all the nodes that its value may have come from.
func (p *Program) Upstream(n Node) []Node { return closure(n, p.flow.from, anyNode) }

// Sources returns those values of the type T that v may have come from, v included.
func Sources[T ssa.Value](p *Program, v ssa.Value) (found []T) {
	for _, node := range p.Upstream(Node{Value: v}) {
		if typed, ok := node.Value.(T); ok {
			found = append(found, typed)
		}
	}
	return found
}

// Uses returns the instructions that v, or its first result, may get to.
func (p *Program) Uses(v ssa.Value) (uses []ssa.Instruction) {
	for _, node := range closure(Node{Value: v}, p.flow.to, anyNode) {
		if node.Value != nil && node.Value.Referrers() != nil {
			uses = append(uses, *node.Value.Referrers()...)
		}
	}
	return uses
}

// Same reports whether two nodes may hold the same thing. To hold equal strings or numbers is not that.
func (p *Program) Same(a, b Node) bool {
	hasIdentity := func(node Node) bool {
		if node.Value == nil {
			return true
		}
		_, constant := node.Value.(*ssa.Const)
		_, basic := node.Value.Type().Underlying().(*types.Basic)
		return !constant && !basic
	}
	upstream := map[Node]bool{}
	for _, node := range closure(a, p.flow.from, hasIdentity) {
		upstream[node] = true
	}
	return slices.ContainsFunc(closure(b, p.flow.from, hasIdentity), func(node Node) bool { return upstream[node] })
}

// SameValue is Same for values.
func (p *Program) SameValue(a, b ssa.Value) bool { return p.Same(Node{Value: a}, Node{Value: b}) }

// Assigned returns what is assigned to a field of the struct v, and of no other of its type.
func (p *Program) Assigned(v ssa.Value, field string) (values []ssa.Value) {
	for _, variable := range Sources[*ssa.Alloc](p, v) {
		for _, use := range *variable.Referrers() {
			address, ok := use.(*ssa.FieldAddr)
			if !ok || FieldOf(address.X, address.Field) == nil || FieldOf(address.X, address.Field).Name() != field {
				continue
			}
			for _, use := range *address.Referrers() {
				if store, ok := use.(*ssa.Store); ok && store.Addr == address {
					values = append(values, store.Val)
				}
			}
		}
	}
	return values
}
