package marks

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Cache returns a cache whose reads, indexers and informers show no marks.
func (g *Guard) Cache(next cache.Cache) cache.Cache { return hiddenCache{next, g} }

type hiddenCache struct {
	cache.Cache
	guard *Guard
}

func (c hiddenCache) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	defer c.guard.Hide(object)
	return c.Cache.Get(ctx, key, object, options...)
}

func (c hiddenCache) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if err := c.Cache.List(ctx, list, options...); err != nil {
		return err
	}
	return meta.EachListItem(list, func(item runtime.Object) error {
		if object, ok := item.(client.Object); ok {
			c.guard.Hide(object)
		}
		return nil
	})
}

func (c hiddenCache) IndexField(ctx context.Context, object client.Object, field string, extract client.IndexerFunc) error {
	return c.Cache.IndexField(ctx, object, field, func(object client.Object) []string { return extract(c.guard.Hidden(object)) })
}

func (c hiddenCache) GetInformer(ctx context.Context, object client.Object, options ...cache.InformerGetOption) (cache.Informer, error) {
	return c.guard.informer(c.Cache.GetInformer(ctx, object, options...))
}

func (c hiddenCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, options ...cache.InformerGetOption) (cache.Informer, error) {
	return c.guard.informer(c.Cache.GetInformerForKind(ctx, kind, options...))
}

// KeepThroughTransforms changes a cache's options so that the author's Transform neither
// sees the marks nor loses them, as one that drops all annotations to save memory would.
func (g *Guard) KeepThroughTransforms(options *cache.Options) {
	newInformer := options.NewInformer
	if newInformer == nil {
		newInformer = toolscache.NewSharedIndexInformer
	}
	options.NewInformer = func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		return transforming{newInformer(source, example, resync, indexers), g}
	}
}

type transforming struct {
	toolscache.SharedIndexInformer
	guard *Guard
}

func (t transforming) SetTransform(transform toolscache.TransformFunc) error {
	if transform == nil {
		return t.SharedIndexInformer.SetTransform(nil)
	}
	g := t.guard
	return t.SharedIndexInformer.SetTransform(func(item any) (any, error) {
		object, ok := item.(client.Object)
		if !ok {
			return transform(item)
		}
		marks, finalizers := g.of(object), object.GetFinalizers()
		g.Hide(object)
		item, err := transform(object)
		if object, ok = item.(client.Object); !ok {
			return item, err
		}
		if marks.Labels != nil || marks.Annotations != nil {
			object.SetLabels(merged(object.GetLabels(), marks.Labels))
			object.SetAnnotations(merged(object.GetAnnotations(), marks.Annotations))
		}
		// The library's patches name a finalizer by its place in the list.
		if slices.ContainsFunc(finalizers, g.keys.OwnsFinalizer) {
			object.SetFinalizers(finalizers)
		}
		return object, err
	})
}
