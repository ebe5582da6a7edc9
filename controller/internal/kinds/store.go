package kinds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/consistencydetector"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/filter"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Store is the library's own way to objects, in the manager's cache and on the API server.
// It shows them as they are, with their marks.
type Store struct {
	// Cache is the manager's, underneath the author's view. Feeds supply its informers.
	Cache cache.Cache
	Feeds *feed.Feeds
	// Options are the cache's options as the manager was given them.
	Options cache.Options
	// Plain says that the author has no NewCache, which might change what is read.
	Plain bool
	// Live bypasses the cache.
	Live client.Client
	// SyncTimeout is how long a controller's caches may take to sync.
	SyncTimeout time.Duration
	Log         logr.Logger
}

// discoverEvery is how often the API server is asked whether it serves a kind yet.
const discoverEvery = time.Second

// NewKind returns the kind of an object. It asks the API server nothing, since the
// kind's CRD may be installed only after the manager has started.
func (s *Store) NewKind(object client.Object) (*Kind, error) {
	gvk, err := apiutil.GVKForObject(object, s.Live.Scheme())
	if err != nil {
		return nil, fmt.Errorf("cannot tell the kind of %T: %w. Add it to the manager's scheme", object, err)
	}
	example, _ := object.DeepCopyObject().(client.Object)
	return &Kind{GVK: gvk, Example: example, apiVersion: gvk.GroupVersion().String()}, nil
}

// LookUp asks the API server how it serves a kind, unless that is known.
func (s *Store) LookUp(k *Kind) error {
	if k.served.Load() != nil {
		return nil
	}
	mapping, err := s.Live.RESTMapper().RESTMapping(k.GVK.GroupKind(), k.GVK.Version)
	if err != nil {
		return fmt.Errorf("cannot look up %s: %w", k.GVK.GroupKind(), err)
	}
	namespaced := mapping.Scope.Name() == meta.RESTScopeNameNamespace
	k.served.Store(&served{
		format.Kind{Group: k.GVK.Group, Version: k.GVK.Version, Kind: k.GVK.Kind, Resource: mapping.Resource.Resource, Namespaced: namespaced},
		filter.For(s.Options, s.Live.Scheme(), k.GVK, namespaced),
	})
	return nil
}

// Await looks kinds up, and skips nil. It waits for a CRD as long as a cache may
// take to sync: one "kubectl apply" can start an operator before its CRDs are served.
//
// A controller's sources wait too, but the driver needs the kind's scope and resource before it can listen.
func (s *Store) Await(ctx context.Context, kinds ...*Kind) error {
	limited, cancel := context.WithTimeout(ctx, s.SyncTimeout)
	defer cancel()
	var cause error
	err := wait.PollUntilContextCancel(limited, discoverEvery, true, func(context.Context) (bool, error) {
		last := cause
		if cause = s.lookUpAll(kinds); cause != nil && last == nil {
			s.Log.Info("Waiting for a kind to be served", "reason", cause.Error(), "timeout", s.SyncTimeout.String())
		}
		return cause == nil, nil
	})
	if err != nil {
		return cmp.Or(ctx.Err(), cause)
	}
	return nil
}

func (s *Store) lookUpAll(kinds []*Kind) error {
	for _, k := range kinds {
		if k == nil {
			continue
		}
		if err := s.LookUp(k); meta.IsNoMatchError(err) {
			return fmt.Errorf("the cluster does not serve %s in version %s: install its CRD", k.GVK.GroupKind(), k.GVK.Version)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Cached returns the copy that the informer's store has now, or nil.
func (s *Store) Cached(k *Kind, key client.ObjectKey) client.Object {
	stored, known := s.Feeds.Peek(k.Example, key)
	if !known && !s.Plain {
		// The author's NewCache may have made informers that the feeds know nothing of.
		if stored = k.CopyOf(k.Example); s.Cache.Get(context.Background(), key, stored, client.UnsafeDisableDeepCopy) != nil {
			return nil
		}
	}
	return stored
}

// MayPack reports whether the cache can keep packed objects. A NewCache or NewInformer of the author's
// would see them packed, and so would every read if the options said to make no copies.
func (s *Store) MayPack() bool {
	skipsCopies := func(option *bool, namespaces map[string]cache.Config) bool {
		return ptr.Deref(option, false) ||
			slices.ContainsFunc(slices.Collect(maps.Values(namespaces)), func(c cache.Config) bool { return ptr.Deref(c.UnsafeDisableDeepCopy, false) })
	}
	for _, options := range s.Options.ByObject {
		if skipsCopies(options.UnsafeDisableDeepCopy, options.Namespaces) {
			return false
		}
	}
	// client-go has two checks for debugging, which would compare packed objects, and panic.
	detects, _ := strconv.ParseBool(os.Getenv("KUBE_CACHE_MUTATION_DETECTOR"))
	detects = detects || consistencydetector.IsDataConsistencyDetectionForWatchListEnabled()
	return s.Plain && s.Options.NewInformer == nil && !detects && !skipsCopies(s.Options.DefaultUnsafeDisableDeepCopy, s.Options.DefaultNamespaces)
}

// Listen returns when the listener has heard of every object. stop is never nil.
func (s *Store) Listen(ctx context.Context, kind *Kind, changed func(_ client.Object, listed bool), dropped func(client.Object)) (stop func(), _ error) {
	give := func(item any, listed bool) {
		if object, ok := item.(client.Object); ok {
			changed(object, listed)
		}
	}
	informer, err := s.Cache.GetInformer(ctx, kind.CopyOf(kind.Example))
	if err != nil {
		return func() {}, fmt.Errorf("cannot watch %s: %w", kind.GVK.GroupKind(), err)
	}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    give,
		UpdateFunc: func(_, item any) { give(item, false) },
		DeleteFunc: func(item any) {
			if tombstone, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
				item = tombstone.Obj
			}
			if object, ok := item.(client.Object); ok {
				dropped(object)
			}
		},
	})
	if err != nil {
		return func() {}, fmt.Errorf("cannot watch %s: %w", kind.GVK.GroupKind(), err)
	}
	toolscache.WaitFor(ctx, "", registration.HasSyncedChecker())
	return func() { _ = informer.RemoveEventHandler(registration) }, ctx.Err()
}

// Fit says whether the cache's filter lets an object in, and if not, why.
func (s *Store) Fit(ctx context.Context, kind *Kind, object client.Object) (engine.Fit, error) {
	switch inFields, err := kind.Filter().MatchesFields(ctx, s.Live, object); {
	case !inFields:
		return engine.WrongFields, err
	case !kind.Filter().MatchesLabels(object):
		return engine.WrongLabels, nil
	default:
		return engine.Fits, nil
	}
}

// Patch sends a JSON patch, and updates the object.
func (s *Store) Patch(ctx context.Context, object client.Object, patch decision.Patch) error {
	return s.Live.Patch(ctx, object, client.RawPatch(types.JSONPatchType, patch.JSON()))
}

// IsStale reports whether a patch failed only because the object has changed:
// a test failed, it began to terminate, or it is gone.
func IsStale(err error) bool {
	var status *apierrors.StatusError
	if !apierrors.IsInvalid(err) || !errors.As(err, &status) {
		return apierrors.IsNotFound(err) || apierrors.IsConflict(err)
	}
	details := status.ErrStatus.Details
	return details == nil || len(details.Causes) == 0 || details.Causes[0].Field == "metadata.finalizers"
}

// List calls see with the metadata of a kind's objects on the API server, until it returns false.
// It covers the cache's namespaces, and ignores its other filters.
func (s *Store) List(ctx context.Context, kind *Kind, selector string, limit int64, see func(*metav1.PartialObjectMetadata) bool) error {
	parsed, err := labels.Parse(selector)
	if err != nil {
		return fmt.Errorf("cannot build a selector: %w", err)
	}
	for _, namespace := range kind.Filter().Namespaces() {
		for options := (client.ListOptions{Namespace: namespace, LabelSelector: parsed, Limit: limit}); ; {
			page, err := feed.RetryWhileAway(ctx, func() (*metav1.PartialObjectMetadataList, error) {
				page := &metav1.PartialObjectMetadataList{}
				page.SetGroupVersionKind(kind.GVK)
				return page, s.Live.List(ctx, page, new(options))
			})
			if err != nil {
				return err
			}
			for i := range page.Items {
				if !see(&page.Items[i]) {
					return nil
				}
			}
			if options.Continue = page.Continue; options.Continue == "" {
				break
			}
		}
	}
	return nil
}
