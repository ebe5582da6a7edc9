package ownership

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/observability"
)

// Client returns the author's client. In a reconcile it keeps the library's keys out
// of each write, and gives children their partition label, which saves a patch for
// each. It reads as [APIReader] does.
func (in *Instance) Client(next client.Client) client.Client {
	in.Recorder.SetCache(func(o observability.Object) runtime.Object {
		return in.Feeds.PeekWhole(schema.FromAPIVersionAndKind(o.APIVersion, o.Kind), client.ObjectKey{Namespace: o.Namespace, Name: o.Name})
	})
	return authorsClient{next, in}
}

type authorsClient struct {
	client.Client
	in *Instance
}

func (a authorsClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	return apiReader{a.Client}.Get(ctx, key, object, options...)
}

func (a authorsClient) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	if g, ok := a.guard(ctx, object); ok {
		g.restore(object, &metav1.ObjectMeta{})
	}
	return a.Client.Create(ctx, object, options...)
}

func (a authorsClient) Update(ctx context.Context, object client.Object, options ...client.UpdateOption) error {
	if g, ok := a.guard(ctx, object); ok {
		stored, err := g.restoreFromServer(ctx, object)
		// If our keys were all that differed, skip the update. Without them, CreateOrUpdate
		// would have found nothing to send.
		if err != nil || (stored != nil && equality.Semantic.DeepEqual(stored, object)) {
			return err
		}
	}
	return a.Client.Update(ctx, object, options...)
}

func (a authorsClient) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	if g, ok := a.guard(ctx, object); ok {
		patch = guardedPatch{patch, ctx, g}
	}
	return a.Client.Patch(ctx, object, patch, options...)
}

func (a authorsClient) Apply(ctx context.Context, config runtime.ApplyConfiguration, options ...client.ApplyOption) error {
	if g, ok := a.guard(ctx, nil); ok {
		if err := g.filterConfiguration(config); err != nil {
			return err
		}
	}
	return a.Client.Apply(ctx, config, options...)
}

// guard returns the guard of a write, if that is made in a reconcile. It also gives
// a child its partition label. The object may be nil.
func (a authorsClient) guard(ctx context.Context, object client.Object) (g keyGuard, ok bool) {
	g.in = a.in
	c := callFrom(ctx)
	if c == nil {
		return g, reconcilingFrom(ctx) != nil
	}
	g.reconciled, g.kind = c.Copy, c.driver.Kind
	if object == nil || !a.in.Partitioned || !metav1.IsControlledBy(object, c.Copy) {
		return g, true
	}
	gvk, _ := a.GroupVersionKindFor(object) // The write reports an unknown kind.
	if kind, isChild := c.child(gvk.GroupKind()); isChild {
		if key, value, ok := c.partitionLabel(kind); ok {
			// The map may be shared with a selector or a pod template.
			object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{key: value}))
			g.exempt = key
		}
	}
	return g, true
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
		return c.checkOwn(object, gvk)
	}
	return nil
}
