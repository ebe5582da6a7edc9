package authorview

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"

	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/controller/internal/trigger"
	"envshard.dev/envshard/internal/telemetry"
)

// ReconcileKey is the context key under which a reconcile's context holds its [Reconcile].
type ReconcileKey struct{}

// A Reconcile is what the view knows of one. Each is also a [Claimed] or an [Unclaimed].
type Reconcile interface {
	// Since returns a moment after the last owner's last write. Reads wait until the cache has passed it.
	Since() feed.Mark
	Span() telemetry.Span
}

// A Claimed is the reconcile of an object that has a claim.
type Claimed interface {
	Reconcile
	Own() Own
	// CheckClaim fails if a copy of the object, with its marks, no longer has the reconcile's claim.
	CheckClaim(metav1.Object) error
	// RepairChild gives a child that was just read the labels that it should have.
	RepairChild(ctx context.Context, kind *kinds.Kind, child client.Object) error
	// PartitionLabel returns the label that keeps a child out of other instances' caches, if its kind is to have one.
	PartitionLabel(kind *kinds.Kind) (key, value string, ok bool)
}

// An Unclaimed is the reconcile of a follower, or of other work that has no claim.
type Unclaimed interface {
	Reconcile
	// CheckRead fails if an object that was just read is the reconcile's own, and may now be another instance's.
	CheckRead(client.Object) error
}

// Own is the object that a [Claimed] reconcile is for.
type Own struct {
	Kind *kinds.Claimed
	Key  client.ObjectKey
	// Copy is the one that the reconcile began with. If Deleted is set, it is the last known state.
	Copy    metav1.Object
	Deleted bool
}

// is reports whether a read is of this object.
func (o *Own) is(key client.ObjectKey, gvk schema.GroupVersionKind) bool {
	return key.Name == o.Key.Name && (key == o.Key || !o.Kind.Namespaced()) && o.Kind.Is(gvk.GroupKind())
}

type controllerKey struct{}

// InController marks the context of a sharded controller, and so those of its sources,
// reconciles and map functions. The events of its informers are noted in triggers.
func InController(ctx context.Context, triggers *trigger.Ledger) context.Context {
	return context.WithValue(ctx, controllerKey{}, triggers)
}

// InEventHandler reports whether a context is that of a sharded controller's
// source or map function, and not that of a reconcile.
func InEventHandler(ctx context.Context) bool {
	return ctx.Value(controllerKey{}) != nil && ctrlcontroller.ReconcileIDFromContext(ctx) == ""
}
