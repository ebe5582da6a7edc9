package authorview

import (
	"context"
	"net/http"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/trigger"
)

// Cache returns the cache for the author's use. Its objects may still have their marks.
func (v *View) Cache() cache.Cache { return reader{v.store.Cache, v} }

type reader struct {
	cache.Cache
	view *View
}

// List implements [client.Reader].
func (r reader) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if err := r.catchUp(ctx, list); err != nil {
		return err
	}
	if r.view.share.Partitioned() {
		return r.listAll(ctx, list, (&client.ListOptions{}).ApplyOptions(options))
	}
	return r.Cache.List(ctx, list, options...)
}

// catchUp makes a reconcile wait until the cache shows all that the last owner wrote of a kind.
func (r reader) catchUp(ctx context.Context, example runtime.Object) error {
	if current, ok := ctx.Value(ReconcileKey{}).(Reconcile); ok {
		return r.view.store.Feeds.CatchUp(ctx, example, current.Since())
	}
	// A read with context.TODO may come from any reconcile, so it waits as the latest one would.
	// A webhook or an event handler is no reconcile, and need not wait.
	since := feed.Mark(r.view.latestSince.Load())
	if since == 0 || r.view.store.Feeds.CaughtUp(example, since) || ctx.Value(http.ServerContextKey) != nil || InEventHandler(ctx) || !r.view.hasWork() {
		return nil
	}
	return r.view.store.Feeds.CatchUp(ctx, example, since)
}

// GetInformer lets a sharded controller see which event each of its requests comes from.
func (r reader) GetInformer(ctx context.Context, object client.Object, options ...cache.InformerGetOption) (cache.Informer, error) {
	informer, err := r.Cache.GetInformer(ctx, object, options...)
	if err != nil {
		return nil, err
	}
	gvk, _ := r.view.store.Live.GroupVersionKindFor(object) // The cache has just looked it up.
	if triggers, sharded := ctx.Value(controllerKey{}).(*trigger.Ledger); sharded {
		return triggers.Informer(informer, gvk), nil
	}
	r.view.share.KeepWhole(gvk.GroupKind())
	return informer, nil
}

// GetInformerForKind implements [cache.Informers].
func (r reader) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, options ...cache.InformerGetOption) (cache.Informer, error) {
	r.view.share.KeepWhole(gvk.GroupKind())
	return r.Cache.GetInformerForKind(ctx, gvk, options...)
}

// Get implements [client.Reader].
func (r reader) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	gvk, err := r.view.store.Live.GroupVersionKindFor(object)
	if err != nil {
		return err
	}
	c, claimed := ctx.Value(ReconcileKey{}).(Claimed)
	var own Own
	if claimed {
		own = c.Own()
	}
	isOwn, store := claimed && own.is(key, gvk), r.view.store
	// The informer from which the reconcile's own object came has caught up with it already.
	sameInformer := isOwn && gvk == own.Kind.GVK && reflect.TypeOf(object) == reflect.TypeOf(own.Copy)
	if sameInformer && store.Plain && len(options) == 0 && !own.Deleted {
		// This is the commonest read. The cache would look the kind up all over again, and copy the marks in vain.
		if stored, _ := store.Feeds.Peek(object, own.Key); stored != nil && stored.GetUID() == own.Copy.GetUID() {
			reflect.ValueOf(object).Elem().Set(reflect.ValueOf(own.Kind.CopyOf(r.view.marks.Hidden(stored))).Elem())
			c.Span().Saw(stored.GetResourceVersion())
			return c.CheckClaim(stored)
		}
	}
	if !sameInformer {
		if err := r.catchUp(ctx, object); err != nil {
			return err
		}
	}
	if store.Feeds.Packs(gvk.GroupKind()) {
		options = append(slices.Clip(options), client.UnsafeDisableDeepCopyOption(false)) // Making the copy is what unpacks it.
	}
	err = r.Cache.Get(ctx, key, object, options...)
	missed := apierrors.IsNotFound(err)
	if err != nil && !missed {
		return err
	}
	if isOwn {
		if !own.Deleted && (missed || object.GetUID() != own.Copy.GetUID()) {
			reset(object, gvk)
			if err := store.Live.Get(ctx, key, object); err != nil {
				return err
			}
		}
		return checkOwn(c, &own, object, gvk)
	}
	if claimed {
		if child := own.Kind.Child(gvk.GroupKind()); child != nil {
			if missed {
				if err := store.Live.Get(ctx, key, object); err != nil {
					return err
				}
			}
			return c.RepairChild(ctx, child, object)
		}
	}
	if missed && store.Feeds.Narrowed(gvk.GroupKind()) {
		return r.getOutsideShare(ctx, key, object, gvk)
	}
	return err
}

// checkOwn takes a copy of the reconcile's own object that is about to be returned, and still has its marks.
func checkOwn(c Claimed, own *Own, object client.Object, gvk schema.GroupVersionKind) error {
	if err := checkSame(c, own, object, gvk); err != nil {
		return err
	}
	return c.CheckClaim(object)
}

// checkSame hides a new object of the same name, which may well be another environment's.
func checkSame(c Claimed, own *Own, object client.Object, gvk schema.GroupVersionKind) error {
	if own.Deleted || object.GetUID() != own.Copy.GetUID() {
		return NotFound(object, gvk, own.Key)
	}
	c.Span().Saw(object.GetResourceVersion())
	return nil
}

// NotFound empties an object that the reconcile must not see, and returns the error for that.
func NotFound(object client.Object, gvk schema.GroupVersionKind, key client.ObjectKey) error {
	reset(object, gvk)
	// Callers such as CreateOrUpdate go on to use the name that they had set.
	object.SetNamespace(key.Namespace)
	object.SetName(key.Name)
	return apierrors.NewNotFound(schema.GroupResource{Group: gvk.Group, Resource: gvk.Kind}, key.Name)
}

func reset(object client.Object, gvk schema.GroupVersionKind) {
	reflect.ValueOf(object).Elem().SetZero()
	object.GetObjectKind().SetGroupVersionKind(gvk)
}
