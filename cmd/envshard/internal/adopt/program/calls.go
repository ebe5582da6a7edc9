package program

import (
	"cmp"
	"go/token"
	"go/types"
	"iter"
	"slices"
	"strings"

	"golang.org/x/tools/go/callgraph"
	"golang.org/x/tools/go/callgraph/cha"
	"golang.org/x/tools/go/callgraph/vta"
	"golang.org/x/tools/go/ssa"
	"golang.org/x/tools/go/ssa/ssautil"
)

func (p *Program) findCallees() {
	all := ssautil.AllFunctions(p.SSA)
	for fn := range all {
		if hasBody(fn) {
			p.Functions = append(p.Functions, fn)
		}
	}
	slices.SortFunc(p.Functions, p.compareFunctions)

	bySite := func(graph *callgraph.Graph) map[ssa.CallInstruction][]*ssa.Function {
		callees := map[ssa.CallInstruction][]*ssa.Function{}
		for _, node := range graph.Nodes {
			for _, edge := range node.Out {
				callees[edge.Site] = append(callees[edge.Site], edge.Callee.Func)
			}
		}
		return callees
	}
	coarse := cha.CallGraph(p.SSA)
	p.callees = bySite(vta.CallGraph(all, coarse))
	// A value that has passed through a dependency has lost its type. If its
	// interface is the module's own, it may be any of that one's implementations.
	for call, callees := range bySite(coarse) {
		if method := call.Common().Method; len(p.callees[call]) == 0 && method != nil && p.FileAt(method.Pos()) != nil {
			p.callees[call] = callees
		}
	}
	for call, callees := range p.callees {
		callees = slices.DeleteFunc(callees, func(fn *ssa.Function) bool { return !hasBody(fn) })
		slices.SortFunc(callees, p.compareFunctions)
		p.callees[call] = callees
	}
}

func (p *Program) compareFunctions(a, b *ssa.Function) int {
	if order := p.Compare(a.Pos(), b.Pos()); order != 0 {
		return order
	}
	return cmp.Compare(a.String(), b.String())
}

// hasBody is true of the module's functions, and of the wrappers that the compiler makes for methods.
func hasBody(fn *ssa.Function) bool { return len(cmp.Or(fn.Origin(), fn).Blocks) > 0 }

// Callees returns the functions with a body that a call may call.
func (p *Program) Callees(call ssa.CallInstruction) []*ssa.Function { return p.callees[call] }

// Opaque reports whether a call goes only to code that is not in the module.
func (p *Program) Opaque(call ssa.CallInstruction) bool { return len(p.callees[call]) == 0 }

// Instructions returns the instructions of some functions that have the type T.
func Instructions[T ssa.Instruction](functions ...*ssa.Function) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, fn := range functions {
			for _, block := range fn.Blocks {
				for _, instruction := range block.Instrs {
					if typed, ok := instruction.(T); ok && !yield(typed) {
						return
					}
				}
			}
		}
	}
}

// Calls returns the calls in some functions, with go and defer.
func Calls(functions ...*ssa.Function) iter.Seq[ssa.CallInstruction] {
	return Instructions[ssa.CallInstruction](functions...)
}

// Method returns the method of a concrete type that has a name, or nil.
func (p *Program) Method(t types.Type, name string) *ssa.Function {
	if selection := p.SSA.MethodSets.MethodSet(t).Lookup(nil, name); selection != nil {
		if fn := p.SSA.MethodValue(selection); fn != nil && hasBody(fn) {
			return fn
		}
	}
	return nil
}

// A Reach is the functions that may run once some have been called.
type Reach struct {
	// Functions has the nearest first.
	Functions []*ssa.Function
	// via has the instruction that first led to each function. For a root it has nil.
	via map[*ssa.Function]ssa.Instruction
}

// Reach returns what the roots can reach, except through the functions in skip.
// A function that is only named counts too, since a dependency may call it.
func (p *Program) Reach(roots []*ssa.Function, skip map[*ssa.Function]bool) *Reach {
	r := &Reach{via: map[*ssa.Function]ssa.Instruction{}}
	add := func(fn *ssa.Function, via ssa.Instruction) {
		if !r.Has(fn) && !skip[fn] && hasBody(fn) {
			r.via[fn], r.Functions = via, append(r.Functions, fn)
		}
	}
	for _, root := range roots {
		add(root, nil)
	}
	for i := 0; i < len(r.Functions); i++ {
		for instruction := range Instructions[ssa.Instruction](r.Functions[i]) {
			if call, ok := instruction.(ssa.CallInstruction); ok {
				for _, callee := range p.callees[call] {
					add(callee, call)
				}
				for _, callback := range p.callbacks[call] {
					add(callback.Function, call)
				}
			}
			for _, operand := range instruction.Operands(nil) {
				if fn, ok := (*operand).(*ssa.Function); ok {
					add(fn, instruction)
				}
			}
		}
	}
	return r
}

// Has reports whether a function is reached.
func (r *Reach) Has(fn *ssa.Function) bool {
	_, ok := r.via[fn]
	return ok
}

// Path returns the names of the functions from a root to fn, and the position
// of the last call on the way that is in the source.
func (r *Reach) Path(fn *ssa.Function) (names []string, lastCall token.Pos) {
	for {
		if fn.Syntax() != nil {
			names = append(names, shortName(fn))
		}
		via := r.via[fn]
		if via == nil {
			slices.Reverse(names)
			return slices.Compact(names), lastCall
		}
		fn, lastCall = via.Parent(), cmp.Or(lastCall, via.Pos())
	}
}

// shortName calls a function literal by the name of the function that it is in.
func shortName(fn *ssa.Function) string {
	for fn.Parent() != nil {
		fn = fn.Parent()
	}
	return cmp.Or(NameOf(fn.Object()).String(), strings.Split(fn.Name(), "#")[0])
}
