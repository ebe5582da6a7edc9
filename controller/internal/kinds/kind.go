// Package kinds knows the kinds that an operator's controllers use: how the API server
// serves each, which are sharded, and how their objects are read.
package kinds

import (
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/filter"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/telemetry"
)

// A Kind is a kind of object as the manager's cache has it.
type Kind struct {
	GVK schema.GroupVersionKind
	// Example is an empty object, of the Go type that the cache holds.
	Example client.Object
	// apiVersion is kept, so that a reconcile need not build it from GVK.
	apiVersion string
	// served is nil until the API server has been seen to serve the kind.
	served atomic.Pointer[served]
}

type served struct {
	format.Kind
	filter filter.Filter
}

// Namespaced needs the kind to have been looked up.
func (k *Kind) Namespaced() bool { return k.served.Load().Namespaced }

// KeyFor returns the key of the object that a request names. A request for a cluster-scoped kind can have a
// namespace: a map function may have copied its source's, or the reconciler may serve a namespaced kind too.
// The first needs the object's owner, and the second needs the request as it was made.
func (k *Kind) KeyFor(request client.ObjectKey) client.ObjectKey {
	if !k.Namespaced() {
		request.Namespace = ""
	}
	return request
}

// Filter needs the kind to have been looked up.
func (k *Kind) Filter() filter.Filter { return k.served.Load().filter }

// Profile returns the zero Kind for nil, and for a kind that is yet to be looked up.
func (k *Kind) Profile() format.Kind {
	if k == nil || k.served.Load() == nil {
		return format.Kind{}
	}
	return k.served.Load().Kind
}

// Is reports whether this is the wanted kind. The receiver may be nil.
func (k *Kind) Is(wanted schema.GroupKind) bool { return k != nil && k.GVK.GroupKind() == wanted }

// CopyOf returns a copy of one of the kind's objects that may be changed.
func (k *Kind) CopyOf(object metav1.Object) client.Object {
	original, _ := object.(client.Object)
	copied, _ := original.DeepCopyObject().(client.Object)
	copied.GetObjectKind().SetGroupVersionKind(k.GVK)
	return copied
}

// NewMetadata returns an object into which the metadata of one of the kind can be read.
func (k *Kind) NewMetadata() *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(k.GVK)
	return object
}

// Identify names one of the kind's objects for telemetry.
func (k *Kind) Identify(object metav1.Object) telemetry.Object {
	return telemetry.Object{
		APIVersion: k.apiVersion, Kind: k.GVK.Kind,
		Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(), ResourceVersion: object.GetResourceVersion(),
	}
}
