// Package spec holds what an author has said of one controller: its hooks and its options.
package spec

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// Hooks are the author's code. Either Ordinary or Reconcile is set; the rest are
// optional, and go with Reconcile.
type Hooks struct {
	// Ordinary is a plain reconciler, which reads its object for itself.
	Ordinary  reconcile.Reconciler
	Reconcile func(context.Context, client.Object) (reconcile.Result, error)
	Finalize  func(context.Context, client.Object) (reconcile.Result, error)
	Deleted   func(context.Context, client.Object) error
	Released  func(context.Context, client.Object)
}

// Options are the object and the KindOptions that were given to controller.Complete.
type Options struct {
	// Object is nil if the controller's keys name no object.
	Object client.Object
	// Unclaimed says that its objects carry no claim. If Root is set, each object goes where its
	// root goes. Find returns the key of that root, and if Find is nil, the owner reference does.
	Unclaimed bool
	Root      client.Object
	Find      func(client.Object) (client.ObjectKey, bool)

	RestoreLabels bool
	Children      []client.Object
	Forwarded     []source.Source
}

// Validate refuses a controller that could not be sharded safely, whatever the others are.
func (o Options) Validate(h Hooks) error {
	switch {
	case o.Object == nil && (!o.Unclaimed || o.Root != nil):
		return errors.New("only a controller with Unclaimed can do without an object: pass the one whose names its requests have")
	case !o.Unclaimed:
		return nil
	case h.Finalize != nil || h.Deleted != nil || h.Released != nil:
		return errors.New("with Follows or Unclaimed nothing is kept on or for an object, so Finalize, Deleted and Released would never run: use an ordinary reconciler, or clean up in the root's controller")
	case o.RestoreLabels || o.Children != nil:
		return errors.New("RestoreLabels and Children are for a kind that is claimed: leave them out beside Follows or Unclaimed")
	default:
		return nil
	}
}
