package authorview

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/marks"
	"envshard.dev/envshard/internal/wire"
)

// Client returns the author's client. In a reconcile it gives children their partition
// label, which saves a patch for each. It reads as [View.APIReader] does.
func (v *View) Client(next client.Client) client.Client { return authorsClient{next, v} }

type authorsClient struct {
	client.Client
	view *View
}

func (a authorsClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	return apiReader{a.Client, a.view}.Get(ctx, key, object, options...)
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
	if !a.view.share.Partitioned() {
		return ctx
	}
	c, claimed := ctx.Value(ReconcileKey{}).(Claimed)
	if !claimed || !metav1.IsControlledBy(object, c.Own().Copy) {
		return ctx
	}
	gvk, _ := a.GroupVersionKindFor(object) // The write reports an unknown kind.
	if child := c.Own().Kind.Child(gvk.GroupKind()); child != nil {
		if key, value, ok := c.PartitionLabel(child); ok {
			return marks.WithLabel(ctx, key, value)
		}
	}
	return ctx
}

// APIReader checks a reconcile's reads of its own object that bypass the cache,
// as [View.Cache] checks the rest. next must hide the marks.
func (v *View) APIReader(next client.Reader) client.Reader { return apiReader{next, v} }

type apiReader struct {
	client.Reader
	view *View
}

func (r apiReader) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	if err := r.Reader.Get(ctx, key, object, options...); err != nil {
		return err
	}
	switch current := ctx.Value(ReconcileKey{}).(type) {
	case Claimed:
		current.Span().Read(object)
		return r.view.checkHidden(current, key, object)
	case Unclaimed:
		current.Span().Read(object)
		return current.CheckRead(object)
	default:
		return nil
	}
}

// checkHidden is [checkOwn] for any object whose marks the guard has taken off.
func (v *View) checkHidden(c Claimed, key client.ObjectKey, object client.Object) error {
	own := c.Own()
	if key.Name != own.Key.Name {
		return nil
	}
	gvk, _ := v.store.Live.GroupVersionKindFor(object)
	if !own.is(key, gvk) {
		return nil
	}
	version := object.GetResourceVersion()
	if err := checkSame(c, &own, object, gvk); err != nil || version == own.Copy.GetResourceVersion() {
		return err
	}
	target := wire.Target{APIVersion: gvk.GroupVersion().String(), Resource: own.Kind.Profile().Resource, Namespace: own.Key.Namespace, Name: own.Key.Name}
	if hidden := v.marks.Recall(target, version); hidden != nil {
		return c.CheckClaim(hidden)
	}
	return nil
}
