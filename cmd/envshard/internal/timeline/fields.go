package timeline

import (
	"slices"
	"strings"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// bookkeeping has the fields that are the server's own, and would be on every line.
var bookkeeping = []string{
	"apiVersion", "kind", "metadata.name", "metadata.namespace", "metadata.uid", "metadata.creationTimestamp",
	"metadata.generation", "metadata.resourceVersion", "metadata.managedFields",
}

// A leaf is a field that is written as a whole.
type leaf struct {
	path  fieldpath.Path
	value value.Value
}

// leaves returns an object's fields by their printed paths. managed is every
// field that any manager has, and stands in for the schema: it shows what
// identifies the items of each list, and which lists and maps are atomic.
func leaves(content map[string]any, managed *fieldpath.Set) map[string]leaf {
	found := map[string]leaf{}
	var walk func(path fieldpath.Path, v value.Value, below *fieldpath.Set, atomic bool)
	walk = func(path fieldpath.Path, v value.Value, below *fieldpath.Set, atomic bool) {
		descend := func(step fieldpath.PathElement, child value.Value) {
			next := below.WithPrefix(step)
			walk(append(path.Copy(), step), child, next, below.Members.Has(step) && next.Empty())
		}
		name := pathString(path)
		switch {
		case slices.Contains(bookkeeping, name):
		case v.IsMap() && !atomic:
			v.AsMap().Iterate(func(key string, child value.Value) bool {
				descend(fieldpath.FieldNameElement(key), child)
				return true
			})
		case v.IsList() && !below.Empty():
			sample := anyStep(below)
			for i, list := 0, v.AsList(); i < list.Length(); i++ {
				descend(identify(list.At(i), i, sample), list.At(i))
			}
		default:
			// Iterate reuses its values, so this one is copied.
			found[name] = leaf{path, value.NewValueInterface(v.Unstructured())}
		}
	}
	walk(nil, value.NewValueInterface(content), managed, false)
	return found
}

// anyStep returns the first step of one of a set's paths. It does not use
// Set.All, which panics if a loop over it ends early.
func anyStep(set *fieldpath.Set) (step fieldpath.PathElement) {
	set.Iterate(func(path fieldpath.Path) { step = path[0] })
	return step
}

// identify names a list's item in the way that sample names another.
func identify(item value.Value, index int, sample fieldpath.PathElement) fieldpath.PathElement {
	switch {
	case sample.Value != nil:
		return fieldpath.ValueElement(item)
	case sample.Key != nil && item.IsMap():
		var key value.FieldList
		for _, field := range *sample.Key {
			if v, ok := item.AsMap().Get(field.Name); ok {
				key = append(key, value.Field{Name: field.Name, Value: v})
			}
		}
		return fieldpath.KeyElement(key...)
	default:
		return fieldpath.IndexElement(index)
	}
}

// pathString spells a path as spans do: spec.containers[name=app].image, metadata.labels[app.kubernetes.io/name].
func pathString(path fieldpath.Path) string {
	plain := func(v value.Value) string {
		if v.IsString() {
			return v.AsString()
		}
		return value.ToString(v)
	}
	var text strings.Builder
	for _, step := range path {
		switch name := step.FieldName; {
		case name != nil && (*name == "" || strings.ContainsAny(*name, "./[] ")):
			text.WriteString("[" + *name + "]")
		case step.Value != nil:
			text.WriteString("[" + plain(*step.Value) + "]")
		case step.Key != nil:
			var parts []string
			for _, field := range *step.Key {
				parts = append(parts, field.Name+"="+plain(field.Value))
			}
			text.WriteString("[" + strings.Join(parts, ",") + "]")
		default:
			text.WriteString(step.String())
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}
