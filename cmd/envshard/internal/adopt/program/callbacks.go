package program

import (
	"go/types"

	"golang.org/x/tools/go/ssa"
)

// A Callback is a function of the module that a dependency may call, because it was given Argument.
type Callback struct {
	Function *ssa.Function
	// Argument is the function itself, or an interface that has it as a method, as heap.Push is given.
	Argument ssa.Value
}

// Callbacks returns what a call to a dependency may call in the module.
func (p *Program) Callbacks(call ssa.CallInstruction) []Callback { return p.callbacks[call] }

func (p *Program) findCallbacks() {
	p.callbacks = map[ssa.CallInstruction][]Callback{}
	for call := range Calls(p.Functions...) {
		// The manager runs what it is given as work of its own, and a builtin calls nothing.
		if !p.Opaque(call) || Called(call).In("builtin", ControllerRuntime+"/pkg/manager", ControllerRuntime+"/pkg/builder", Library) {
			continue
		}
		for _, argument := range call.Common().Args {
			for _, fn := range p.functionsIn(argument) {
				p.callbacks[call] = append(p.callbacks[call], Callback{fn, argument})
			}
		}
	}
}

// functionsIn returns the functions that can be called through a function value or an interface.
func (p *Program) functionsIn(v ssa.Value) (functions []*ssa.Function) {
	switch t := v.Type().Underlying().(type) {
	case *types.Signature:
		return Sources[*ssa.Function](p, v)
	case *types.Interface:
		// The methods of an API object only describe it, and those of an error only print it.
		if TypeName(v.Type()).In("k8s.io/apimachinery", ControllerRuntime+"/pkg/client", "context") || t.NumMethods() == 0 ||
			types.Identical(v.Type(), types.Universe.Lookup("error").Type()) {
			return nil
		}
		for _, boxed := range Sources[*ssa.MakeInterface](p, v) {
			for method := range t.Methods() {
				if fn := p.Method(boxed.X.Type(), method.Name()); fn != nil && p.FileAt(fn.Pos()) != nil {
					functions = append(functions, fn)
				}
			}
		}
	}
	return functions
}
