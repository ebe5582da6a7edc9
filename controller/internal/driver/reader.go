package driver

import (
	"context"
	"net/http"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/feed"
)

// A Reader is the manager's cache as the author sees it.
//
// An object that is merely outside the cache does not look deleted. A reconcile
// sees all that its object's last owner wrote, of whatever kind. And it never
// sees a new object in place of its own, or its own without the claim.
type Reader struct {
	cache.Cache
	in *Instance
}

// Reader returns the cache for the author's use.
func (in *Instance) Reader() Reader { return Reader{in.Cache, in} }

// List implements [client.Reader].
func (r Reader) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if err := r.catchUp(ctx, list); err != nil {
		return err
	}
	if err := r.Cache.List(ctx, list, options...); err != nil || !r.in.Partitioned {
		return err
	}
	return r.listAll(ctx, list, (&client.ListOptions{}).ApplyOptions(options))
}

// catchUp makes a reconcile wait until the cache shows all that the last owner wrote of a kind.
func (r Reader) catchUp(ctx context.Context, example runtime.Object) error {
	if c := reconcilingFrom(ctx); c != nil {
		return r.in.Feeds.CatchUp(ctx, example, c.since)
	}
	// A read with context.TODO may be any reconcile's. A webhook's or an event handler's is none's.
	since := feed.Mark(r.in.latestSince.Load())
	if since == 0 || r.in.Feeds.CaughtUp(example, since) || ctx.Value(http.ServerContextKey) != nil || InEventHandler(ctx) || !r.in.Member.HasWork() {
		return nil
	}
	return r.in.Feeds.CatchUp(ctx, example, since)
}

// GetInformer lets a sharded controller see which event each of its requests comes from.
func (r Reader) GetInformer(ctx context.Context, object client.Object, options ...cache.InformerGetOption) (cache.Informer, error) {
	informer, err := r.Cache.GetInformer(ctx, object, options...)
	if err != nil {
		return nil, err
	}
	gvk, _ := r.in.Live.GroupVersionKindFor(object) // The cache has just looked it up.
	if disp, sharded := ctx.Value(controllerKey{}).(*Dispatcher); sharded {
		return disp.triggers.Informer(informer, gvk), nil
	}
	r.in.keepWhole(gvk.GroupKind())
	return informer, nil
}

// GetInformerForKind implements [cache.Informers].
func (r Reader) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, options ...cache.InformerGetOption) (cache.Informer, error) {
	r.in.keepWhole(gvk.GroupKind())
	return r.Cache.GetInformerForKind(ctx, gvk, options...)
}

// Get implements [client.Reader].
func (r Reader) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	gvk, err := r.in.Live.GroupVersionKindFor(object)
	if err != nil {
		return err
	}
	c := callFrom(ctx)
	own := c.isFor(key, gvk)
	// The informer from which the call's own object came has caught up with it already.
	sameInformer := own && gvk == c.driver.GVK && reflect.TypeOf(object) == reflect.TypeOf(c.Copy)
	if sameInformer && r.in.PlainCache && len(options) == 0 {
		// This is the commonest read, and the cache would look the kind up all over again.
		if stored, _ := r.in.Feeds.Peek(object, c.key); stored != nil && stored.GetUID() == c.Copy.GetUID() {
			reflect.ValueOf(object).Elem().Set(reflect.ValueOf(c.driver.copyOf(stored)).Elem())
			return c.checkOwn(object, gvk)
		}
	}
	if !sameInformer {
		if err := r.catchUp(ctx, object); err != nil {
			return err
		}
	}
	err = r.Cache.Get(ctx, key, object, options...)
	missed := apierrors.IsNotFound(err)
	if err != nil && !missed {
		return err
	}
	if own {
		if !c.Deleted && (missed || object.GetUID() != c.Copy.GetUID()) {
			reset(object, gvk)
			if err := r.in.Live.Get(ctx, key, object); err != nil {
				return err
			}
		}
		return c.checkOwn(object, gvk)
	}
	if child, ok := c.child(gvk.GroupKind()); ok {
		return c.getChild(ctx, child, key, object, missed, nil)
	}
	if missed && r.in.Feeds.Narrowed(gvk.GroupKind()) {
		return r.getElsewhere(ctx, key, object, gvk)
	}
	return err
}

// isFor reports whether a read is of the call's own object. The call may be nil.
func (c *call) isFor(key client.ObjectKey, gvk schema.GroupVersionKind) bool {
	return c != nil && key.Name == c.key.Name && (key == c.key || !c.driver.Namespaced()) && gvk.GroupKind() == c.driver.GVK.GroupKind()
}

// checkOwn takes what the cache is about to return of the call's own object, which still has its marks.
func (c *call) checkOwn(object client.Object, gvk schema.GroupVersionKind) error {
	if err := c.checkSame(object, gvk); err != nil {
		return err
	}
	return c.Check(object, &c.driver.Config.Profile.Keys)
}

// checkSame hides a new object of the call's name, which may well be another environment's.
func (c *call) checkSame(object client.Object, gvk schema.GroupVersionKind) error {
	if c.Deleted || object.GetUID() != c.Copy.GetUID() {
		return notFound(object, gvk, c.key)
	}
	c.span.Saw(object.GetResourceVersion())
	return nil
}

func notFound(object client.Object, gvk schema.GroupVersionKind, key client.ObjectKey) error {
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
