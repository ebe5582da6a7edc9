package fields

import (
	"bytes"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// A managedSet is the fields that one manager has, below some path.
type managedSet struct {
	manager string
	fields  *fieldpath.Set
}

func readManaged(entries []metav1.ManagedFieldsEntry) (all []managedSet) {
	for _, entry := range entries {
		if set := fieldpath.NewSet(); entry.FieldsV1 != nil && set.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) == nil {
			all = append(all, managedSet{entry.Manager, set})
		}
	}
	return all
}

// Manager returns the field manager that set the field, or "". It returns self
// only if no other has it. The server keeps no record of who removed a field.
func (o Object) Manager(path Path, self string) (owner string) {
	for _, owner = range o.managers(path) {
		if owner != self {
			break
		}
	}
	return owner
}

// Authors returns the field managers that gave the changed fields their values, in order.
// A field that several share was set by one of them, and so shows nothing. Nor does a
// value that has come to or from a position in its list, since its item may only have shifted.
func Authors(before, after Object, changed []Path) []string {
	type placed struct {
		Path
		value uint64
	}
	left, leftPosition := sets.Set[placed]{}, sets.Set[placed]{}
	for _, path := range changed {
		was := placed{path.inAnyItem(), before.Values[path]}
		if left.Insert(was); path.hasPosition() {
			leftPosition.Insert(was)
		}
	}
	authors := sets.Set[string]{}
	for _, path := range changed {
		is := placed{path.inAnyItem(), after.Values[path]}
		shifted := leftPosition.Has(is) || (path.hasPosition() && left.Has(is))
		if managers := slices.Compact(after.managers(path)); len(managers) == 1 && !shifted {
			authors.Insert(managers[0])
		}
	}
	return sets.List(authors)
}

func (o Object) managers(path Path) (all []string) {
	if o.Values[path] != 0 {
		for _, spelling := range path.spellings() {
			for _, set := range o.descend(spelling) {
				all = append(all, set.manager)
			}
		}
	}
	return all
}

// descend follows every manager's set down a path together. A set that ends early
// may own an atomic map or list and all in it, or merely the map itself, as that
// of an object's creator does once others have taken its keys. It is the latter
// if any set goes deeper.
func (o Object) descend(path Path) []managedSet {
	level, reached := o.managed, Path("")
	for _, step := range path.steps() {
		if reached != "" && !slices.ContainsFunc(level, func(set managedSet) bool { return !set.fields.Empty() }) {
			break
		}
		reached += Path(stepMark + step)
		var below []managedSet
		for _, set := range level {
			if element, ok := o.elementFor(set.fields, reached, step); ok {
				below = append(below, managedSet{set.manager, set.fields.WithPrefix(element)})
			}
		}
		level = below
	}
	return level
}

// elementFor returns the element by which a set knows the last step of a path.
func (o Object) elementFor(set *fieldpath.Set, path Path, step string) (fieldpath.PathElement, bool) {
	if name, isKey := strings.CutPrefix(step, keyMark); isKey {
		element := fieldpath.FieldNameElement(name)
		_, isParent := set.Children.Get(element)
		return element, isParent || set.Members.Has(element)
	}
	// The server has its own keys for a list's items, such as a port and a protocol.
	differs := func(key value.Field) bool { return !o.holds(path.Key(key.Name), key.Value) }
	for _, e := range slices.AppendSeq(slices.Collect(set.Members.All()), set.Children.All()) {
		if (e.Value != nil && o.holds(path, *e.Value)) || (e.Key != nil && !slices.ContainsFunc(*e.Key, differs)) {
			return e, true
		}
	}
	return fieldpath.PathElement{}, false
}

// holds reports whether the leaf at a path has this value.
func (o Object) holds(path Path, v value.Value) bool {
	if v.IsInt() {
		return o.Values[path] == hash(o.seed, float64(v.AsInt()))
	}
	return !v.IsMap() && !v.IsList() && o.Values[path] == hash(o.seed, v.Unstructured())
}
