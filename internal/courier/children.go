package courier

import (
	"context"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const (
	managedByLabel = "app.kubernetes.io/managed-by"
	managedBy      = "courier"
)

// children reads and writes the Secrets or ConfigMaps that courier makes. It is
// the one place that enforces the rule for both: courier changes or deletes only
// what has the owner's uid as its controller, and adopts only what it made for an
// owner of that name. A child that is absent is nil.
type children[T any, P interface {
	*T
	client.Object
}] struct {
	client client.Client
	live   client.Reader
	// madeFor is whether a child's own content says that it was made for owner's name.
	madeFor func(child P, owner client.Object) bool
}

// get reads the cache, and then the API server unless the child is as wanted.
// A cache can lag behind this or the previous owner's last write, and acting on
// that would undo it. It adopts a child that has lost its owner.
func (c children[T, P]) get(ctx context.Context, owner client.Object, name string, wanted func(P) bool) (P, error) {
	// On a miss, controller.Children has asked the API server already.
	child, err := c.read(ctx, c.client, owner, name)
	if child != nil && !wanted(child) {
		child, err = c.getLive(ctx, owner, name)
	}
	if reasonOf(err) == reasonNameTaken && owner.GetDeletionTimestamp() == nil {
		if adopted, err := c.adopt(ctx, owner, name); adopted != nil || err != nil {
			return adopted, err
		}
	}
	return child, err
}

func (c children[T, P]) getLive(ctx context.Context, owner client.Object, name string) (P, error) {
	return c.read(ctx, c.live, owner, name)
}

func (c children[T, P]) read(ctx context.Context, reader client.Reader, owner client.Object, name string) (P, error) {
	child := P(new(T))
	if err := reader.Get(ctx, client.ObjectKey{Namespace: owner.GetNamespace(), Name: name}, child); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if !metav1.IsControlledBy(child, owner) {
		return nil, stalled(reasonNameTaken, "%s %q exists and was not made for this object, so it is left alone. Delete it, or use another name", c.kind(), name)
	}
	return child, nil
}

// put applies fill to the child that get returned, or to a new one.
func (c children[T, P]) put(ctx context.Context, owner client.Object, name string, child P, fill func(P)) (P, error) {
	if child != nil && immutable(child) {
		if err := c.delete(ctx, child); err != nil {
			return nil, err
		}
		child = nil
	}
	if child == nil {
		return c.create(ctx, owner, name, fill)
	}

	child, _ = child.DeepCopyObject().(P)
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		fill(child)
		err := c.client.Update(ctx, child)
		if apierrors.IsConflict(err) {
			if fresh, _ := c.getLive(ctx, owner, name); fresh != nil && fresh.GetUID() == child.GetUID() {
				child = fresh
			}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot update %s %q: %w", c.kind(), name, err)
	}
	return child, nil
}

// create is the only writer of the label. The library puts it back, and knows
// when to stop fighting over it.
func (c children[T, P]) create(ctx context.Context, owner client.Object, name string, fill func(P)) (P, error) {
	child := P(new(T))
	child.SetNamespace(owner.GetNamespace())
	child.SetName(name)
	child.SetLabels(map[string]string{managedByLabel: managedBy})
	if err := c.setController(owner, child); err != nil {
		return nil, err
	}
	fill(child)
	if err := c.client.Create(ctx, child); err != nil {
		return nil, fmt.Errorf("cannot create %s %q: %w", c.kind(), name, err)
	}
	return child, nil
}

func (c children[T, P]) setController(owner client.Object, child P) error {
	// Blocking the owner's deletion would take a permission on its finalizers.
	return controllerutil.SetControllerReference(owner, child, c.client.Scheme(), controllerutil.WithBlockOwnerDeletion(false))
}

// delete removes the child that get returned, and not another of its name.
func (c children[T, P]) delete(ctx context.Context, child P) error {
	if child == nil || child.GetDeletionTimestamp() != nil {
		return nil
	}
	err := c.client.Delete(ctx, child, client.Preconditions{UID: new(child.GetUID())})
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("cannot delete %s %q: %w", c.kind(), child.GetName(), err)
	}
	return nil
}

func (children[T, P]) kind() string { return reflect.TypeFor[T]().Name() }

// immutable is whether someone has made a child impossible to update.
func immutable(child client.Object) bool {
	switch child := child.(type) {
	case *corev1.Secret:
		return ptr.Deref(child.Immutable, false)
	case *corev1.ConfigMap:
		return ptr.Deref(child.Immutable, false)
	}
	return false
}
