// Package filter knows which objects of a kind the author's cache options let in.
package filter

import (
	"cmp"
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// A Filter is a cache's selectors for one kind.
type Filter struct {
	kind schema.GroupVersionKind
	// byNamespace has an entry for cache.AllNamespaces unless the cache is
	// limited to the others.
	byNamespace map[string]selectors
}

type selectors struct {
	label labels.Selector
	field fields.Selector
}

// or fills in what is not set, as controller-runtime's defaulting does.
func (s selectors) or(label labels.Selector, field fields.Selector) selectors {
	if s.label == nil {
		s.label = label
	}
	if s.field == nil {
		s.field = field
	}
	return s
}

// For reads a kind's filter from the options of a cache.
func For(options cache.Options, scheme *runtime.Scheme, kind schema.GroupVersionKind, namespaced bool) Filter {
	var own cache.ByObject
	for object, by := range options.ByObject {
		if gvk, err := apiutil.GVKForObject(object, scheme); err == nil && gvk == kind {
			own = by
		}
	}
	namespaces := own.Namespaces
	if namespaces == nil {
		namespaces = options.DefaultNamespaces
	}
	if !namespaced || len(namespaces) == 0 {
		namespaces, options.DefaultNamespaces = map[string]cache.Config{cache.AllNamespaces: {}}, nil
	}
	f := Filter{kind: kind, byNamespace: map[string]selectors{}}
	for namespace := range namespaces {
		first, third := namespaces[namespace], options.DefaultNamespaces[namespace]
		f.byNamespace[namespace] = selectors{first.LabelSelector, first.FieldSelector}.
			or(own.Label, own.Field).or(third.LabelSelector, third.FieldSelector).
			or(options.DefaultLabelSelector, options.DefaultFieldSelector).or(labels.Everything(), fields.Everything())
	}
	return f
}

// Namespaces returns the namespaces to list; the empty one stands for all.
func (f Filter) Namespaces() []string {
	if _, all := f.byNamespace[cache.AllNamespaces]; all {
		return []string{cache.AllNamespaces}
	}
	return slices.Sorted(maps.Keys(f.byNamespace))
}

// Selective reports whether an object can leave the filter.
func (f Filter) Selective() bool {
	for _, s := range f.byNamespace {
		if !s.label.Empty() || !s.field.Empty() {
			return true
		}
	}
	return false
}

func (f Filter) in(namespace string) selectors {
	s, ok := f.byNamespace[namespace]
	if !ok {
		s = f.byNamespace[cache.AllNamespaces]
	}
	return s.or(labels.Nothing(), fields.Everything())
}

// Fields returns the field selector of a namespace.
func (f Filter) Fields(namespace string) fields.Selector { return f.in(namespace).field }

// MatchesLabels reports whether an object passes the label selector.
func (f Filter) MatchesLabels(object metav1.Object) bool {
	return f.in(object.GetNamespace()).label.Matches(labels.Set(object.GetLabels()))
}

// MayExclude reports whether an object may be outside the filter, as far as its
// metadata shows.
func (f Filter) MayExclude(object metav1.Object) bool {
	return !f.MatchesLabels(object) || !f.in(object.GetNamespace()).field.Empty()
}

// MatchesFields reports whether an object passes the field selector. Only the
// API server can say.
func (f Filter) MatchesFields(ctx context.Context, live client.Reader, object metav1.Object) (bool, error) {
	field := f.in(object.GetNamespace()).field
	if field.Empty() {
		return true, nil
	}
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(f.kind)
	named := fields.AndSelectors(field, fields.OneTermEqualSelector("metadata.name", object.GetName()))
	err := live.List(ctx, list, client.InNamespace(object.GetNamespace()), client.MatchingFieldsSelector{Selector: named})
	return len(list.Items) > 0, err
}

// Restore returns the labels to set and to remove so that an object passes the
// label selector. Where that leaves a choice, it goes by the last labels that passed.
func (f Filter) Restore(object metav1.Object, last map[string]string) (set map[string]string, remove []string) {
	set = map[string]string{}
	requirements, _ := f.in(object.GetNamespace()).label.Requirements()
	for _, r := range requirements {
		if r.Matches(labels.Set(object.GetLabels())) {
			continue
		}
		if value, had := last[r.Key()]; had && r.Matches(labels.Set(last)) {
			set[r.Key()] = value
			continue
		}
		switch r.Operator() {
		case selection.Equals, selection.DoubleEquals, selection.In, selection.Exists:
			set[r.Key()] = cmp.Or(r.Values().List()...)
		default:
			remove = append(remove, r.Key())
		}
	}
	return set, remove
}
