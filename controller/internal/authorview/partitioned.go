package authorview

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/kinds"
)

// This file reads what a partitioned cache leaves to other instances, and answers
// as a full cache would.

// An index is one of the author's field indexes.
type index struct {
	kind    schema.GroupVersionKind
	field   string
	extract client.IndexerFunc
}

// IndexField implements [client.FieldIndexer]. The API server knows nothing of an
// index, so a list that goes there needs the function too.
func (r reader) IndexField(ctx context.Context, object client.Object, field string, extract client.IndexerFunc) error {
	err := r.Cache.IndexField(ctx, object, field, extract)
	if err == nil {
		gvk, _ := r.view.store.Live.GroupVersionKindFor(object) // The cache has just looked it up.
		r.view.indexes.Add(index{gvk, field, extract})
	}
	return err
}

// narrowedKind returns a kind if the cache has only the instance's share of it, or else nil.
func (v *View) narrowedKind(wanted schema.GroupKind) (*kinds.Kind, error) {
	for _, c := range v.sharded.Claimed.All() {
		kind := c.Kind
		if !kind.Is(wanted) {
			kind = c.Child(wanted)
		}
		if kind != nil && v.store.Feeds.Narrowed(wanted) {
			return kind, v.store.LookUp(kind)
		}
	}
	return nil, nil
}

func (r reader) getOutsideShare(ctx context.Context, key client.ObjectKey, object client.Object, gvk schema.GroupVersionKind) error {
	kind, err := r.view.narrowedKind(gvk.GroupKind())
	if err != nil {
		return err
	}
	if err := r.view.store.Live.Get(ctx, key, object); err != nil {
		return err
	}
	if fit, err := r.view.store.Fit(ctx, kind, object); err != nil || fit == engine.Fits {
		return err
	}
	return NotFound(object, gvk, key)
}

// listAll replaces the instance's share in a list with all the objects. Code that
// looked for what is unused in a share would delete what another share uses.
func (r reader) listAll(ctx context.Context, list client.ObjectList, options *client.ListOptions) error {
	gvk, _ := r.view.store.Live.GroupVersionKindFor(list) // If that fails, the cache says why.
	if gvk.Kind = strings.TrimSuffix(gvk.Kind, "List"); r.view.store.Feeds.Packs(gvk.GroupKind()) {
		options.UnsafeDisableDeepCopy = nil // Making the copies is what unpacks them.
	}
	if err := r.Cache.List(ctx, list, options); err != nil {
		return err
	}
	kind, err := r.view.narrowedKind(gvk.GroupKind())
	if kind == nil || err != nil {
		return err
	}
	namespaces := []string{options.Namespace}
	if options.Namespace == "" {
		namespaces = kind.Filter().Namespaces()
	}
	if err := meta.SetList(list, nil); err != nil {
		return err
	}
	var items []runtime.Object
	for _, namespace := range namespaces {
		page, _ := list.DeepCopyObject().(client.ObjectList)
		filter := kind.Filter()
		if err := r.view.store.Live.List(ctx, page, &client.ListOptions{Namespace: namespace, LabelSelector: options.LabelSelector, FieldSelector: filter.Fields(namespace)}); err != nil {
			return err
		}
		err := meta.EachListItem(page, func(item runtime.Object) error {
			object, _ := item.(client.Object)
			if filter.MatchesLabels(object) && r.view.indexed(gvk, object, options.FieldSelector) && (options.Limit <= 0 || int64(len(items)) < options.Limit) {
				items = append(items, item)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return meta.SetList(list, items)
}

// indexed reports whether the author's indexes find an object under a selector, which may be nil.
func (v *View) indexed(kind schema.GroupVersionKind, object client.Object, selector fields.Selector) bool {
	return selector == nil || !slices.ContainsFunc(selector.Requirements(), func(r fields.Requirement) bool {
		found := v.indexes.Find(func(i index) bool { return i.kind == kind && i.field == r.Field })
		return found.extract == nil || !slices.Contains(found.extract(object), r.Value)
	})
}
