package driver

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/marks"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/internal/wire"
)

// Client returns the author's client. In a reconcile it gives children their partition
// label, which saves a patch for each. It reads as [APIReader] does.
func (in *Instance) Client(next client.Client) client.Client {
	in.Recorder.SetCache(func(o telemetry.Object) runtime.Object {
		return in.Marks.Hidden(in.Feeds.PeekWhole(schema.FromAPIVersionAndKind(o.APIVersion, o.Kind), client.ObjectKey{Namespace: o.Namespace, Name: o.Name}))
	})
	return authorsClient{next, in}
}

// LookUpMarked is a [marks.LookUp].
func (in *Instance) LookUpMarked(resource schema.GroupResource, key client.ObjectKey) (metav1.Object, bool) {
	for _, d := range in.drivers.all() {
		for _, kind := range append([]*Kind{d.Kind}, d.Children...) {
			if p := kind.profile(); p.Group == resource.Group && p.Resource == resource.Resource && (kind == d.Kind || in.Partitioned) {
				cached, _ := in.Feeds.Peek(kind.Example, key)
				return cached, true
			}
		}
	}
	return nil, false
}

type authorsClient struct {
	client.Client
	in *Instance
}

func (a authorsClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	return apiReader{a.Client}.Get(ctx, key, object, options...)
}

func (a authorsClient) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	return a.Client.Create(a.labelling(ctx, object), object, options...)
}

func (a authorsClient) Update(ctx context.Context, object client.Object, options ...client.UpdateOption) error {
	return a.Client.Update(a.labelling(ctx, object), object, options...)
}

func (a authorsClient) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	return a.Client.Patch(a.labelling(ctx, object), object, patch, options...)
}

// labelling returns the context under which a write gives a child its partition label, if it is to have one.
func (a authorsClient) labelling(ctx context.Context, object client.Object) context.Context {
	if !a.in.Partitioned {
		return ctx
	}
	c := callFrom(ctx)
	if c == nil || !metav1.IsControlledBy(object, c.Copy) {
		return ctx
	}
	gvk, _ := a.GroupVersionKindFor(object) // The write reports an unknown kind.
	if kind, isChild := c.child(gvk.GroupKind()); isChild {
		if key, value, ok := c.partitionLabel(kind); ok {
			return marks.WithLabel(ctx, key, value)
		}
	}
	return ctx
}

// APIReader guards a reconcile's reads of its own object that bypass the cache,
// as [Reader] guards the rest.
func APIReader(next client.Reader) client.Reader { return apiReader{next} }

type apiReader struct{ client.Reader }

func (r apiReader) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	if err := r.Reader.Get(ctx, key, object, options...); err != nil {
		return err
	}
	current := reconcilingFrom(ctx)
	if current == nil {
		return nil
	}
	current.span.Read(object)
	c := current.claimed
	if c == nil {
		return current.following.checkOwn(object)
	}
	if key.Name != c.key.Name {
		return nil
	}
	if gvk, _ := c.driver.Live.GroupVersionKindFor(object); c.isFor(key, gvk) {
		return c.checkLive(object, gvk)
	}
	return nil
}

// checkLive is checkOwn for a copy whose marks the guard has taken off.
func (c *call) checkLive(object client.Object, gvk schema.GroupVersionKind) error {
	d, version := c.driver, object.GetResourceVersion()
	if err := c.checkSame(object, gvk); err != nil || version == c.Copy.GetResourceVersion() {
		return err
	}
	target := wire.Target{APIVersion: gvk.GroupVersion().String(), Resource: d.profile().Resource, Namespace: c.key.Namespace, Name: c.key.Name}
	if hidden := d.Marks.Recall(target, version); hidden != nil {
		return c.Check(hidden, &d.Config.Profile.Keys)
	}
	return nil
}
