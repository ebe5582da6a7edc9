package driver

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"envshard.dev/envshard/controller/internal/filter"
	"envshard.dev/envshard/sharding"
)

// discoverEvery is how often the API server is asked whether it serves a kind yet.
const discoverEvery = time.Second

// A Kind is a kind of object as the manager's cache has it.
type Kind struct {
	GVK schema.GroupVersionKind
	// Example is an empty object, of the Go type that the cache holds.
	Example client.Object
	// served is nil until the API server has been seen to serve the kind.
	served atomic.Pointer[served]
}

type served struct {
	sharding.Kind
	filter filter.Filter
}

// NewKind returns the kind of an object. It asks the API server nothing, since the
// kind's CRD may be installed only after the manager has started.
func (in *Instance) NewKind(object client.Object) (*Kind, error) {
	gvk, err := apiutil.GVKForObject(object, in.Live.Scheme())
	if err != nil {
		return nil, fmt.Errorf("cannot tell the kind of %T: %w. Add it to the manager's scheme", object, err)
	}
	example, _ := object.DeepCopyObject().(client.Object)
	return &Kind{GVK: gvk, Example: example}, nil
}

// Namespaced needs the kind to have been looked up.
func (k *Kind) Namespaced() bool { return k.served.Load().Namespaced }

// Filter needs the kind to have been looked up.
func (k *Kind) Filter() filter.Filter { return k.served.Load().filter }

// profile returns the zero Kind for nil, and for a kind that is yet to be looked up.
func (k *Kind) profile() sharding.Kind {
	if k == nil || k.served.Load() == nil {
		return sharding.Kind{}
	}
	return k.served.Load().Kind
}

// is reports whether this is the wanted kind. It may be nil.
func (k *Kind) is(wanted schema.GroupKind) bool { return k != nil && k.GVK.GroupKind() == wanted }

// copyOf returns a copy of one of the kind's objects that may be changed.
func (k *Kind) copyOf(object metav1.Object) client.Object {
	original, _ := object.(client.Object)
	copied, _ := original.DeepCopyObject().(client.Object)
	copied.GetObjectKind().SetGroupVersionKind(k.GVK)
	return copied
}

// newMetadata returns an object into which the metadata of one of the kind can be read.
func (k *Kind) newMetadata() *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(k.GVK)
	return object
}

func (in *Instance) lookUp(k *Kind) error {
	if k.served.Load() != nil {
		return nil
	}
	mapping, err := in.Live.RESTMapper().RESTMapping(k.GVK.GroupKind(), k.GVK.Version)
	if err != nil {
		return fmt.Errorf("cannot look up %s: %w", k.GVK.GroupKind(), err)
	}
	namespaced := mapping.Scope.Name() == meta.RESTScopeNameNamespace
	k.served.Store(&served{
		sharding.Kind{Group: k.GVK.Group, Version: k.GVK.Version, Kind: k.GVK.Kind, Resource: mapping.Resource.Resource, Namespaced: namespaced},
		filter.For(in.CacheOptions, in.Live.Scheme(), k.GVK, namespaced),
	})
	return nil
}

// awaitKinds looks kinds up, and skips nil. It waits for a CRD as long as a cache may
// take to sync: one "kubectl apply" can start an operator before its CRDs are served.
func (in *Instance) awaitKinds(ctx context.Context, kinds ...*Kind) error {
	timeout := time.After(in.SyncTimeout)
	for _, k := range kinds {
		for logged := false; k != nil && k.served.Load() == nil; logged = true {
			err := in.lookUp(k)
			if err == nil {
				break
			}
			if meta.IsNoMatchError(err) {
				err = fmt.Errorf("the cluster does not serve %s in version %s: install its CRD", k.GVK.GroupKind(), k.GVK.Version)
			}
			if !logged {
				in.Log.Info("Waiting for a kind to be served", "reason", err.Error(), "timeout", in.SyncTimeout.String())
			}
			select {
			case <-time.After(discoverEvery):
			case <-timeout:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

// stored returns the copy that the informer's store has now, or nil.
func (in *Instance) stored(k *Kind, key client.ObjectKey) client.Object {
	stored, known := in.Feeds.Peek(k.Example, key)
	if !known && !in.PlainCache {
		// The author's NewCache has informers of its own making.
		if stored = k.copyOf(k.Example); in.Cache.Get(context.Background(), key, stored, client.UnsafeDisableDeepCopy) != nil {
			return nil
		}
	}
	return stored
}
