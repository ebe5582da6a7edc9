package findings

import (
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// findGauges reports the gauges that have an object's name in a label. Counters
// and histograms do no harm, since their sum over the instances stays right.
func (s *scan) findGauges() {
	var deleted []ssa.Value
	for call := range program.Calls(s.Reach(s.Released, nil).Functions...) {
		if name := program.Called(call); strings.HasSuffix(name.Type, "Vec") && strings.HasPrefix(name.Func, "Delete") {
			deleted = append(deleted, vectorOf(call))
		}
	}
	for call := range program.Calls(s.reach.Functions...) {
		var labels ssa.Value
		switch name, arguments := program.Called(call), program.Arguments(call); {
		case name.Type == "GaugeVec" && strings.Contains(name.Func, "With") && len(arguments) == 2,
			name.In("go.opentelemetry.io/otel/metric") && strings.HasSuffix(name.Type, "Gauge") && name.Func == "Record":
			labels = arguments[len(arguments)-1]
		default:
			continue
		}
		vector := vectorOf(call)
		if !s.namesObject(labels, map[ssa.Value]bool{}) || slices.ContainsFunc(deleted, func(v ssa.Value) bool { return s.SameValue(v, vector) }) {
			continue
		}
		declared := variable{name: "a gauge"}
		for _, node := range s.Upstream(program.Node{Value: vector}) {
			if global, ok := node.Value.(*ssa.Global); ok {
				declared = variable{name: global.Name(), pos: global.Pos()}
			} else if node.Field != nil {
				declared = variable{name: node.Field.Name(), pos: node.Field.Pos()}
			}
		}
		s.report(Gauge, call.Parent(), call.Pos(), "sets a series of "+declared.name+" for each object", declared)
	}
}

// vectorOf returns the metric that a method is called on, also if that is a method of an embedded field.
func vectorOf(call ssa.CallInstruction) ssa.Value {
	receiver := program.Arguments(call)[0]
	if load, ok := receiver.(*ssa.UnOp); ok {
		if field, ok := load.X.(*ssa.FieldAddr); ok && program.TypeName(field.X.Type()).Type == "GaugeVec" {
			return field.X
		}
	}
	return receiver
}

// namesObject reports whether a value may be made from an object's name or uid.
func (s *scan) namesObject(v ssa.Value, seen map[ssa.Value]bool) bool {
	const machinery = "k8s.io/apimachinery/pkg"
	isName := func(name program.Name) bool {
		return name.In(machinery) && slices.Contains([]string{"Name", "UID", "GetName", "GetUID"}, name.Func)
	}
	if seen[v] {
		return false
	}
	seen[v] = true
	return slices.ContainsFunc(s.Upstream(program.Node{Value: v}), func(node program.Node) bool {
		var parts []ssa.Value
		switch value := node.Value.(type) {
		case nil:
			return node.Field != nil && isName(program.NameOf(node.Field))
		case *ssa.BinOp:
			parts = []ssa.Value{value.X, value.Y}
		case *ssa.Call:
			name := program.Called(value)
			if isName(name) {
				return true
			} else if name.In("fmt", "strings", "path", "go.opentelemetry.io") || name.Is(machinery+"/types", "NamespacedName.String") {
				parts = program.Arguments(value)
			}
		}
		t := program.TypeName(node.Value.Type())
		return t.Is(machinery+"/types", "NamespacedName") || t.Is(program.ControllerRuntime+"/pkg/reconcile", "Request") ||
			slices.ContainsFunc(parts, func(part ssa.Value) bool { return s.namesObject(part, seen) })
	})
}
