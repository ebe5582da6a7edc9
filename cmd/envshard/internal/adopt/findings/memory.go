package findings

import (
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// A variable is a field, a package's variable or one that a closure has captured.
type variable struct {
	name string
	pos  token.Pos
	node program.Node
}

// A place is memory that a value may point to.
//
// Memory that the reconcile made has the instruction that made it, and a path
// of field numbers within. All other memory is long-lived, and so is whatever it
// points to. It is known by the first and the last variable on the way to it.
type place struct {
	made        ssa.Value
	path        string
	first, last variable
}

func (p place) longLived() bool { return p.made == nil }

// maxPath ends the paths that grow without end when an interface mixes types up.
const maxPath = 12

// memory works out what the values of a worker may point to, whatever the order
// of its statements. A struct value is taken to point to where it was read from.
type memory struct {
	*scan
	values   map[program.Node][]place
	contents map[place][]place
	// sureStores has the store that a load is sure to see, if there is one.
	sureStores map[*ssa.UnOp]*ssa.Store
	changed    bool
}

func newMemory(s *scan) *memory {
	m := &memory{scan: s, values: map[program.Node][]place{}, contents: map[place][]place{}, sureStores: map[*ssa.UnOp]*ssa.Store{}, changed: true}
	for _, fn := range s.reach.Functions {
		stores := slices.Collect(program.Instructions[*ssa.Store](fn))
		for load := range program.Instructions[*ssa.UnOp](fn) {
			if store := sureStore(load, stores); store != nil {
				m.sureStores[load] = store
			}
		}
	}
	for _, root := range s.Roots {
		if root.Signature.Recv() != nil {
			m.point(root.Params[0], place{})
		}
		m.shareCaptured(root)
	}
	for m.changed {
		m.changed = false
		for instruction := range program.Instructions[ssa.Instruction](s.reach.Functions...) {
			m.step(instruction)
		}
	}
	return m
}

func (m *memory) shareCaptured(fn *ssa.Function) {
	for _, captured := range fn.FreeVars {
		v := variable{captured.Name(), captured.Pos(), program.Node{Value: captured}}
		if fn.Parent() == nil { // This is a method value, and has captured its receiver.
			v = variable{}
		}
		m.point(captured, place{first: v, last: v})
	}
}

// of returns what a value may point to.
func (m *memory) of(v ssa.Value) []place {
	if global, ok := v.(*ssa.Global); ok {
		v := variable{global.Name(), global.Pos(), program.Node{Value: global}}
		return []place{{first: v, last: v}}
	}
	return m.values[program.Node{Value: v}]
}

func (m *memory) union(set, more []place) []place {
	for _, p := range more {
		if !slices.Contains(set, p) {
			set, m.changed = append(set, p), true
		}
	}
	return set
}

func (m *memory) point(v ssa.Value, places ...place) { m.pointPart(v, 0, places) }

// pointPart is point for one part of a tuple.
func (m *memory) pointPart(v ssa.Value, index int, places []place) {
	if _, basic := partType(v, index).Underlying().(*types.Basic); !basic && len(places) > 0 {
		node := program.Node{Value: v, Index: index}
		m.values[node] = m.union(m.values[node], places)
	}
}

func partType(v ssa.Value, index int) types.Type {
	if tuple, ok := v.Type().(*types.Tuple); ok {
		return tuple.At(index).Type()
	}
	return v.Type()
}

func (m *memory) step(instruction ssa.Instruction) {
	switch in := instruction.(type) {
	case *ssa.Alloc, *ssa.MakeMap, *ssa.MakeSlice, *ssa.MakeChan:
		m.point(in.(ssa.Value), place{made: in.(ssa.Value)})
	case *ssa.ChangeInterface, *ssa.ChangeType, *ssa.MakeInterface, *ssa.TypeAssert, *ssa.Slice, *ssa.IndexAddr:
		m.point(in.(ssa.Value), m.of(*in.Operands(nil)[0])...)
	case *ssa.Phi:
		for _, edge := range in.Edges {
			m.point(in, m.of(edge)...)
		}
	case *ssa.Extract:
		m.point(in, m.values[program.Node{Value: in.Tuple, Index: in.Index}]...)
	case *ssa.FieldAddr:
		m.point(in, m.field(in.X, in.Field)...)
	case *ssa.Field:
		m.load(in, 0, m.field(in.X, in.Field))
	case *ssa.UnOp:
		if store := m.sureStores[in]; store != nil {
			m.point(in, m.of(store.Val)...)
		} else {
			m.load(in, 0, m.of(in.X))
		}
	case *ssa.Lookup:
		m.load(in, 0, m.of(in.X))
	case *ssa.Index:
		m.load(in, 0, m.of(in.X))
	case *ssa.Next:
		m.load(in, 2, m.of(in.Iter.(*ssa.Range).X))
	case *ssa.Store:
		m.store(m.of(in.Addr), m.of(in.Val))
	case *ssa.MapUpdate:
		m.store(m.of(in.Map), m.of(in.Value))
	case *ssa.Send:
		m.store(m.of(in.Chan), m.of(in.X))
	case *ssa.MakeClosure:
		for i, captured := range in.Fn.(*ssa.Function).FreeVars {
			m.point(captured, m.of(in.Bindings[i])...)
		}
	case ssa.CallInstruction:
		m.call(in)
	}
}

func (m *memory) field(of ssa.Value, index int) (places []place) {
	field := program.FieldOf(of, index)
	for _, p := range m.of(of) {
		switch {
		case !p.longLived():
			p.path += string(rune(index))
		case field != nil && (p.last == variable{} || m.FileAt(field.Pos()) != nil):
			p.last = variable{program.Name{Type: program.TypeName(of.Type()).Type, Func: field.Name()}.String(), field.Pos(), program.Node{Field: field}}
			if p.first == (variable{}) {
				p.first = p.last
			}
		}
		if len(p.path) <= maxPath {
			places = append(places, p)
		}
	}
	return places
}

func (m *memory) store(at, places []place) {
	for _, p := range at {
		if !p.longLived() && len(places) > 0 {
			m.contents[p] = m.union(m.contents[p], places)
		}
	}
}

// load makes one part of v what is kept at some places.
func (m *memory) load(v ssa.Value, index int, from []place) {
	switch partType(v, index).Underlying().(type) {
	case *types.Basic:
		return
	case *types.Struct, *types.Array:
		m.pointPart(v, index, from)
		return
	}
	from = slices.Clone(from)
	for i := 0; i < len(from); i++ {
		p := from[i]
		if p.longLived() {
			m.pointPart(v, index, []place{p})
			continue
		}
		m.pointPart(v, index, m.contents[p])
		// A struct around p may be a copy, and then p holds what the original's field does.
		for cut := range p.path {
			for _, original := range m.contents[place{made: p.made, path: p.path[:cut]}] {
				if !original.longLived() {
					original.path += p.path[cut:]
				}
				if len(original.path) <= maxPath && !slices.Contains(from, original) {
					from = append(from, original)
				}
			}
		}
	}
}

func (m *memory) call(call ssa.CallInstruction) {
	arguments, result := program.Arguments(call), call.Value()
	callees := m.Callees(call)
	if strings.HasPrefix(program.Called(call).Func, "DeepCopy") {
		callees = nil // It begins with a shallow copy, and only the order of its statements makes that a deep one.
	}
	for _, callee := range callees {
		for i, parameter := range callee.Params {
			m.point(parameter, m.of(arguments[i])...)
		}
		if !m.reach.Has(callee.Parent()) && slices.ContainsFunc(m.of(call.Common().Value), place.longLived) {
			m.shareCaptured(callee)
		}
		for exit := range program.Instructions[*ssa.Return](callee) {
			for i, value := range exit.Results {
				if result != nil {
					m.pointPart(result, i, m.of(value))
				}
			}
		}
	}
	for _, callback := range m.Callbacks(call) {
		given := m.of(callback.Argument)
		if fn := callback.Function; fn.Signature.Recv() != nil {
			m.point(fn.Params[0], given...)
		} else if !m.reach.Has(fn.Parent()) && slices.ContainsFunc(given, place.longLived) {
			m.shareCaptured(fn)
		}
	}
	if result == nil || len(callees) > 0 || call.Common().Signature().Results().Len() == 0 {
		return
	}
	fresh := []place{{made: result}}
	switch name := program.Called(call); {
	case name.Is("builtin", "append"):
		m.point(result, fresh...)
		for _, argument := range arguments {
			for _, p := range m.of(argument) {
				if p.longLived() {
					m.store(fresh, []place{p})
				} else {
					m.store(fresh, m.contents[p])
				}
			}
		}
	case name.Is("builtin", "ssa:wrapnilchk"), name.In("sync") && (strings.HasPrefix(name.Func, "Load") || name.Func == "Swap"):
		m.point(result, m.of(arguments[0])...)
	default:
		m.point(result, fresh...)
	}
}

// sureStore returns the one of its function's stores that a load of a field is sure to see, or nil.
// With it, a copy of a long-lived struct whose map was replaced is not taken for the original.
func sureStore(load *ssa.UnOp, stores []*ssa.Store) *ssa.Store {
	if _, isField := load.X.(*ssa.FieldAddr); !isField || load.Op != token.MUL {
		return nil
	}
	var last *ssa.Store
	for _, store := range stores {
		if !sameAddress(store.Addr, load.X) {
			continue
		}
		if last != nil || !before(store, load) {
			return nil
		}
		last = store
	}
	return last
}

// sameAddress reports whether two values are the same field of the same variable.
func sameAddress(a, b ssa.Value) bool {
	if x, ok := a.(*ssa.FieldAddr); ok {
		y, ok := b.(*ssa.FieldAddr)
		return ok && x.Field == y.Field && sameAddress(x.X, y.X)
	}
	if x, ok := a.(*ssa.UnOp); ok {
		y, ok := b.(*ssa.UnOp)
		return ok && sameAddress(x.X, y.X)
	}
	return a == b
}

// before reports whether a has always run when b does, in their function.
func before(a, b ssa.Instruction) bool {
	if a.Block() == b.Block() {
		return slices.Index(a.Block().Instrs, a) < slices.Index(b.Block().Instrs, b)
	}
	return a.Block().Dominates(b.Block())
}
