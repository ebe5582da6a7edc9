package findings

import (
	"cmp"
	"fmt"
	"go/token"
	"go/types"
	"regexp"
	"slices"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// An access is a read or a write of long-lived memory.
type access struct {
	place
	at ssa.Instruction
}

// findWrites reports the writes to long-lived memory, and notes the reads of it.
func (s *scan) findWrites() {
	m := newMemory(s)
	m.findLocks()
	// What a sync.Once sets up, every instance sets up for itself.
	once := map[*ssa.Function]bool{}
	for call := range program.Calls(s.reach.Functions...) {
		if program.Called(call).Is("sync", "Once.Do") {
			for _, fn := range s.functionsOf(call.Common().Args[1]) {
				once[fn] = true
			}
		}
	}
	read := map[variable]bool{{}: true}
	for instruction := range program.Instructions[ssa.Instruction](s.Reach(s.Roots, once).Functions...) {
		if target := m.written(instruction); target != nil {
			for _, p := range m.of(target) {
				if !p.longLived() {
					continue
				}
				message := fmt.Sprintf("writes %s, which outlives the reconcile", cmp.Or(p.last.name, "the reconciler"))
				if s.report(SharedState, instruction.Parent(), instruction.Pos(), message, p.first, p.last).Reason == "" {
					s.writes = append(s.writes, access{p, instruction})
				}
			}
		}
		for _, operand := range instruction.Operands(nil) {
			for _, p := range m.of(*operand) {
				if p.longLived() && !read[p.last] && instruction.Pos().IsValid() {
					read[p.last], s.reads = true, append(s.reads, access{p, instruction})
				}
			}
		}
	}
}

// findReadsOfOthers reports the reads of memory that only another worker writes.
// That one runs on the leader, or has a share of the objects, so the memory is not whole in every instance.
func (s *scan) findReadsOfOthers(all []*scan) {
	for _, read := range s.reads {
		writes := func(writer *scan) bool {
			return slices.ContainsFunc(writer.writes, func(write access) bool { return s.sameVariable(read.last, write.last) })
		}
		if i := slices.IndexFunc(all, writes); i >= 0 && !writes(s) {
			f := s.report(SharedState, read.at.Parent(), read.at.Pos(), fmt.Sprintf("reads %s, which %s writes", read.last.name, all[i].Name), read.first, read.last)
			f.Harm = "The writer does not do all its work in every instance, so this would read memory that is empty or partial."
			f.Fix = "Read it from the manager's cache, or run the writer in every instance, with NeedLeaderElection false."
		}
	}
}

// sameVariable reports whether two variables are one, or may point to the same memory.
func (s *scan) sameVariable(a, b variable) bool {
	if a == b || b == (variable{}) {
		return a == b
	}
	points := func(v variable) bool {
		if v.node.Field == nil {
			_, captured := v.node.Value.(*ssa.FreeVar)
			return captured || isReference(program.Deref(v.node.Value.Type()))
		}
		return isReference(v.node.Field.Type())
	}
	return points(a) && points(b) && s.Same(a.node, b.node)
}

func isReference(t types.Type) bool {
	switch t.Underlying().(type) {
	case *types.Pointer, *types.Map, *types.Slice, *types.Chan, *types.Interface:
		return true
	}
	return false
}

// written returns the value through which an instruction writes, or nil if it writes nothing that matters.
func (m *memory) written(instruction ssa.Instruction) ssa.Value {
	switch in := instruction.(type) {
	case *ssa.Store:
		if !program.TypeName(in.Val.Type()).In(loggers...) && !m.initializes(in) && !m.configures(in) {
			return in.Addr
		}
	case *ssa.MapUpdate:
		return in.Map
	case *ssa.Send:
		return queue(in.Chan)
	case *ssa.UnOp:
		if in.Op == token.ARROW {
			return queue(in.X)
		}
	case *ssa.Select:
		for _, state := range in.States {
			if queue(state.Chan) != nil {
				return state.Chan
			}
		}
	case ssa.CallInstruction:
		if program.Called(in).Func == "DeepCopyInto" && len(program.Arguments(in)) == 2 {
			return program.Arguments(in)[1]
		} else if m.Opaque(in) {
			return writtenByDependency(in)
		}
	}
	return nil
}

// queue returns a channel that a send or a receive changes. It returns nil for a semaphore,
// a ticker, and the feed of a source.Channel, whose events reach any owner.
func queue(channel ssa.Value) ssa.Value {
	if t, ok := channel.Type().Underlying().(*types.Chan); ok {
		if empty, ok := t.Elem().Underlying().(*types.Struct); ok && empty.NumFields() == 0 ||
			program.TypeName(t.Elem()).In(program.ControllerRuntime+"/pkg/event", "time") {
			return nil
		}
	}
	return channel
}

// configures reports whether a store gives a dependency's setting a fixed value.
func (m *memory) configures(store *ssa.Store) bool {
	setting, global := store.Addr.(*ssa.Global)
	_, constant := store.Val.(*ssa.Const)
	return global && constant && m.FileAt(setting.Pos()) == nil
}

// initializes reports whether a store fills what it has just found to be nil,
// with something that every instance would make the same.
func (m *memory) initializes(store *ssa.Store) bool {
	for block := store.Block(); block.Idom() != nil; block = block.Idom() {
		branch, ok := block.Idom().Instrs[len(block.Idom().Instrs)-1].(*ssa.If)
		if !ok || len(block.Preds) != 1 {
			continue
		}
		test, ok := branch.Cond.(*ssa.BinOp)
		if !ok || (test.Op == token.EQL) != (block == branch.Block().Succs[0]) {
			continue
		}
		load, isLoad := test.X.(*ssa.UnOp)
		if constant, ok := test.Y.(*ssa.Const); ok && constant.IsNil() && isLoad && sameAddress(load.X, store.Addr) {
			return m.independent(store.Val)
		}
	}
	return false
}

// independent reports whether a value is sure not to depend on the object that is reconciled.
func (m *memory) independent(v ssa.Value) bool {
	switch v := v.(type) {
	case *ssa.Const, *ssa.Global, *ssa.Function, *ssa.Builtin, *ssa.MakeMap, *ssa.MakeChan:
		return true
	case *ssa.Alloc:
		return len(*v.Referrers()) == 1 // Nothing is put in it.
	case *ssa.Call, *ssa.Extract, *ssa.MakeInterface, *ssa.ChangeInterface, *ssa.ChangeType, *ssa.UnOp:
		return !slices.ContainsFunc(v.(ssa.Instruction).Operands(nil), func(operand *ssa.Value) bool { return !m.independent(*operand) })
	}
	return program.IsContext(v.Type()) || slices.ContainsFunc(m.of(v), place.longLived)
}

var (
	loggers = []string{"github.com/go-logr/logr", "log", "k8s.io/klog", "go.uber.org/zap", "github.com/sirupsen/logrus"}
	// The methods of these packages change nothing that a reconcile decides by.
	harmless = append([]string{
		"github.com/prometheus", "go.opentelemetry.io", "k8s.io/component-base/metrics", "expvar", "time",
		"k8s.io/apimachinery/pkg/labels", program.ControllerRuntime,
	}, loggers...)
	changingMethod = regexp.MustCompile(`^(Add(After|RateLimited)?|Allocate(Next)?|Append|Clear|CompareAnd(Swap|Delete)|Dec|Delete|Enqueue|Inc(rement)?|Insert|` +
		`(Load|Get|Peek|Contains)Or(Store|Add|Set)|LoadAndDelete|Pop(Any)?|Purge|Push(Back|Front)?|Put|Release|Remove|Replace|Set(Default|Bit)?|Store|Swap|Update|Write(String|Byte))$`)
	container = regexp.MustCompile(`(?i)cache|alloc|ipam|^(bytes|strings)$`)
)

// writtenByDependency returns the argument that a function outside the module
// writes through, or nil. Its code is not read, so this goes by its name and signature.
func writtenByDependency(call ssa.CallInstruction) ssa.Value {
	name, arguments, signature := program.Called(call), program.Arguments(call), call.Common().Signature()
	switch {
	case name.Is("builtin", "delete", "clear", "copy"), name.Is("maps", "Copy", "DeleteFunc", "Insert"):
		return arguments[0]
	case name.Package == "sync/atomic" && len(arguments) > 1: // Only the loads have one argument.
		return arguments[0]
	case name.Is("encoding/json", "Unmarshal"), name.Is("sigs.k8s.io/yaml", "Unmarshal"):
		return arguments[1]
	case name.Is(program.ControllerRuntime+"/pkg/client", "Reader.Get"):
		return arguments[3]
	case name.Is(program.ControllerRuntime+"/pkg/client", "Reader.List"):
		return arguments[2]
	case name.Type == "" || len(arguments) == 0 || !changingMethod.MatchString(name.Func) || !isReference(arguments[0].Type()),
		name.In(harmless...), name.In("sync") && name.Type != "Map", name.In("golang.org/x/sync"):
		return nil
	}
	// A method that takes a context, or can fail, is more likely to be a call to a server.
	if slices.ContainsFunc(arguments, func(v ssa.Value) bool { return program.IsContext(v.Type()) }) {
		return nil
	}
	for result := range signature.Results().Variables() {
		if types.Identical(result.Type(), types.Universe.Lookup("error").Type()) && !container.MatchString(name.Package) && !container.MatchString(name.Type) {
			return nil
		}
	}
	return arguments[0]
}
