package courier

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/informerpool"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

// sources reads what Tokens and Exports are made from: accounts, credentials
// and exported objects. It is the one place that enforces the allow label.
type sources struct {
	pool *informerpool.Pool
	live client.Reader
}

// get also has the object being reconciled enqueued whenever the source changes.
func (s sources) get(ctx context.Context, kind schema.GroupVersionKind, key client.ObjectKey, into client.Object) error {
	watched, err := s.pool.Watch(ctx, informerpool.Target{Kind: kind, Namespace: key.Namespace, Name: key.Name})
	switch {
	case meta.IsNoMatchError(err):
		return stalled(reasonKindNotInstalled, "the cluster has no kind %s in %s. Install its CRD, or correct the spec", kind.Kind, kind.GroupVersion())
	case apierrors.IsForbidden(err):
		return stalled(reasonKindForbidden, "courier is forbidden to list and watch %s in this namespace. Grant it get, list and watch", kind.GroupKind())
	case err != nil:
		return err
	}
	if err := watched.Get(ctx, key, into); !apierrors.IsNotFound(err) {
		return err
	}

	// The pool sees only labelled objects, and sees them late.
	return s.getLive(ctx, kind, key, into)
}

func (s sources) getLive(ctx context.Context, kind schema.GroupVersionKind, key client.ObjectKey, into client.Object) error {
	err := s.live.Get(ctx, key, into)
	switch {
	case apierrors.IsNotFound(err):
		return stalled(reasonSourceNotFound, "%s %q does not exist in this namespace", kind.Kind, key.Name)
	case apierrors.IsForbidden(err):
		return stalled(reasonKindForbidden, "courier is forbidden to get %s in this namespace. Grant it get, list and watch", kind.GroupKind())
	case err == nil && into.GetLabels()[v1alpha1.AllowLabel] != "true":
		return stalled(reasonSourceNotAllowed, "%s %q lacks the label %s=true, with which its owner allows this use", kind.Kind, key.Name, v1alpha1.AllowLabel)
	}
	return err
}

// unwatch is for a reconcile that no longer has a source that it may read.
func (s sources) unwatch(ctx context.Context) error {
	_, err := s.pool.Watch(ctx)
	return err
}
