package shadow

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"envshard.dev/envshard/controller/internal/filter"
	"envshard.dev/envshard/internal/shadowapi"
)

// WrapCache gives the shadow the manager's cache, and returns one for the author that answers as if the
// dry runs had been real. inner was made with options, and live returns a reader that bypasses it.
func (s *Shadow) WrapCache(inner cache.Cache, options cache.Options, live func() client.Reader) cache.Cache {
	s.reader = &reader{Cache: inner, options: options, live: live, shadow: s}
	return s.reader
}

type reader struct {
	cache.Cache
	options cache.Options
	live    func() client.Reader
	shadow  *Shadow
	// indexes has the author's [client.IndexerFunc] for each [index].
	indexes sync.Map
}

func (r *reader) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	err := r.get(ctx, key, object, options)
	// As in production, a child that the cache misses is looked for on the server.
	if j := jobFrom(ctx); j != nil && apierrors.IsNotFound(err) && j.picker.hasChild(object) {
		return r.live().Get(ctx, key, object, options...)
	}
	return err
}

func (r *reader) get(ctx context.Context, key client.ObjectKey, object client.Object, options []client.GetOption) error {
	kind, err := r.prepareRead(ctx, object)
	if err != nil {
		return err
	}
	v, changed := r.shadow.dryRuns.get(kind, key)
	if !changed {
		return r.Cache.Get(ctx, key, object, options...)
	}
	if !r.caches(v) {
		return apierrors.NewNotFound(schema.GroupResource{Group: kind.Group, Resource: kind.Kind}, key.Name)
	}
	shared, err := v.as(reflect.TypeOf(object))
	if err == nil {
		reflect.ValueOf(object).Elem().Set(reflect.ValueOf(shared.DeepCopyObject()).Elem())
	}
	return err
}

// prepareRead catches up with the writes so far, and returns the kind of an object or of a list's items.
func (r *reader) prepareRead(ctx context.Context, into runtime.Object) (schema.GroupVersionKind, error) {
	kind, err := apiutil.GVKForObject(into, r.options.Scheme)
	if _, isList := into.(client.ObjectList); isList && meta.IsListType(into) {
		kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	}
	if err == nil && r.shadow.dryRuns.behind() {
		err = r.shadow.report(ctx, shadowapi.Report{})
	}
	return kind, err
}

// caches reports whether the cache's filter would let a version in. It is nil for a deleted object.
func (r *reader) caches(v *version) bool {
	if v == nil {
		return false
	}
	f := filter.For(r.options, r.options.Scheme, v.GroupVersionKind(), v.GetNamespace() != "")
	return f.MatchesLabels(v) && shadowapi.MatchesFields(f.Fields(v.GetNamespace()), &v.Unstructured)
}

func (r *reader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	kind, err := r.prepareRead(ctx, list)
	if err != nil {
		return err
	}
	options := (&client.ListOptions{}).ApplyOptions(opts)
	if !r.shadow.dryRuns.touches(kind, options.Namespace) {
		return r.Cache.List(ctx, list, opts...)
	}
	if err := r.Cache.List(ctx, list, options, client.Limit(0)); err != nil {
		return err
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return err
	}
	keyOf := func(item runtime.Object) client.ObjectKey { return client.ObjectKeyFromObject(item.(client.Object)) }
	cached := make([]client.ObjectKey, len(items))
	for i, item := range items {
		cached[i] = keyOf(item)
	}
	pointer := itemPointer(list)
	changed, outdated := r.shadow.dryRuns.list(kind, options.Namespace, r.conditions(options, kind, pointer), cached)
	items = slices.DeleteFunc(items, func(item runtime.Object) bool { return outdated.Has(keyOf(item)) })
	for _, key := range slices.SortedFunc(maps.Keys(changed), func(a, b client.ObjectKey) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}) {
		v := changed[key]
		shared, err := v.as(pointer)
		if err != nil {
			return err
		}
		if r.selects(options, kind, shared) && r.caches(v) {
			items = append(items, shared.DeepCopyObject())
		}
	}
	if options.Limit > 0 {
		items = items[:min(int64(len(items)), options.Limit)]
	}
	return meta.SetList(list, items)
}

// itemPointer returns the type that points to an item of a list, which the cache has filled.
func itemPointer(list client.ObjectList) reflect.Type {
	items, _ := meta.GetItemsPtr(list)
	item := reflect.TypeOf(items).Elem().Elem()
	if item.Kind() == reflect.Pointer {
		return item
	}
	return reflect.PointerTo(item)
}

// An index names one of the author's field indexes. Each Go type of a kind has its own.
type index struct {
	kind    schema.GroupVersionKind
	pointer reflect.Type
	field   string
}

func (r *reader) IndexField(ctx context.Context, object client.Object, field string, extract client.IndexerFunc) error {
	err := r.Cache.IndexField(ctx, object, field, extract)
	if err == nil {
		kind, _ := apiutil.GVKForObject(object, r.options.Scheme) // The cache has just looked it up.
		r.indexes.Store(index{kind, reflect.TypeOf(object), field}, extract)
	}
	return err
}

// conditions returns those of a List's requirements that can be looked up, or else one that every object meets.
func (r *reader) conditions(options *client.ListOptions, kind schema.GroupVersionKind, pointer reflect.Type) (all []condition) {
	if options.LabelSelector != nil {
		requirements, _ := options.LabelSelector.Requirements()
		for _, wanted := range requirements {
			if op := wanted.Operator(); op != selection.Equals && op != selection.DoubleEquals && op != selection.In {
				continue
			}
			all = append(all, condition{property{label: wanted.Key()}, wanted.ValuesUnsorted(), func(v *version) ([]string, error) {
				return []string{v.GetLabels()[wanted.Key()]}, nil
			}})
		}
	}
	if options.FieldSelector != nil {
		for _, wanted := range options.FieldSelector.Requirements() {
			name := index{kind, pointer, wanted.Field}
			extract, indexed := r.indexes.Load(name)
			if !indexed {
				continue
			}
			all = append(all, condition{property{index: name}, []string{wanted.Value}, func(v *version) ([]string, error) {
				shared, err := v.as(pointer)
				if err != nil {
					return nil, err
				}
				return extract.(client.IndexerFunc)(shared), nil
			}})
		}
	}
	if len(all) == 0 {
		return []condition{{wanted: []string{""}, extract: func(*version) ([]string, error) { return []string{""}, nil }}}
	}
	return all
}

func (r *reader) selects(options *client.ListOptions, kind schema.GroupVersionKind, object client.Object) bool {
	if options.LabelSelector != nil && !options.LabelSelector.Matches(labels.Set(object.GetLabels())) {
		return false
	}
	return options.FieldSelector == nil || !slices.ContainsFunc(options.FieldSelector.Requirements(), func(wanted fields.Requirement) bool {
		extract, indexed := r.indexes.Load(index{kind, reflect.TypeOf(object), wanted.Field})
		return !indexed || !slices.Contains(extract.(client.IndexerFunc)(object), wanted.Value)
	})
}

func (p *Picker) hasChild(object client.Object) bool {
	wanted, _ := apiutil.GVKForObject(object, p.scheme) // The cache has found its kind.
	p.shadow.mu.Lock()
	defer p.shadow.mu.Unlock()
	// Children holds for all the controllers of a kind.
	return slices.ContainsFunc(p.shadow.pickers, func(peer *Picker) bool {
		return peer.kind == p.kind && slices.ContainsFunc(peer.options.Children, func(child client.Object) bool {
			gvk, _ := apiutil.GVKForObject(child, p.scheme)
			return gvk.GroupKind() == wanted.GroupKind()
		})
	})
}
