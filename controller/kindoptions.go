package controller

import (
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/controller/internal/spec"
)

// A KindOption changes how [Complete] treats a controller's kind.
type KindOption func(*kindOptions)

type kindOptions struct {
	spec.Options
	// follows says that Follows was given, perhaps with a nil root.
	follows bool
}

// Follows makes each object of the controller go where its root goes: Pods with the
// resource that they work for, say. The instance that has the root reconciles them,
// under the root's fence, and they drain with it. Nothing is written on them.
//
// root is an empty object of a kind that has a sharded controller, which may itself
// follow another. find returns the key of an object's root. It gets the cache's own
// copy, and must depend on nothing else. A key without a namespace means the
// object's own. A nil find uses the controller owner reference.
//
// An object that has no root, or whose root is gone, is treated as [Unclaimed].
func Follows(root client.Object, find func(client.Object) (client.ObjectKey, bool)) KindOption {
	return func(o *kindOptions) {
		o.follows, o.Unclaimed, o.Root, o.Find = true, true, root, find
	}
}

// Unclaimed shares a controller's work among the instances of the default environment,
// and writes nothing on its objects. They cannot be routed or borrowed. Its keys need
// not name objects, and if none does, the object given to [Complete] may be nil.
func Unclaimed() KindOption {
	return func(o *kindOptions) { o.Unclaimed = true }
}

// Forward has the controller watch a source, as the builder's WatchesRawSource does. Either
// way, a request that only one instance hears reaches the instance that has its object.
func Forward(src source.Source) KindOption {
	return func(o *kindOptions) { o.Forwarded = append(o.Forwarded, src) }
}

// RestoreLabels gives an object that leaves the cache's label filter its labels
// back, and reports the conflict. Without it, or when the object leaves a field
// filter, the object is released: its claim and finalizer come off, and no
// cleanup runs. It holds for all the controllers of the kind.
func RestoreLabels() KindOption {
	return func(o *kindOptions) { o.RestoreLabels = true }
}

// Children names kinds of which the reconciler makes objects, with its own
// object as their controller. In a reconcile, a Get of one that the cache misses
// asks the API server, and a child that lost a label of the cache's filter gets
// it back. A [PartitionedCache] keeps only the instance's share of them. It holds
// for all the controllers of the kind.
func Children(kinds ...client.Object) KindOption {
	return func(o *kindOptions) { o.Children = append(o.Children, kinds...) }
}
