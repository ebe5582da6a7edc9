package steward

import (
	"context"
	"fmt"
	"slices"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/sharding"
)

// watch follows the kind and its children, and returns when it has seen all of
// the kind's objects.
func (s *Steward) watch(ctx context.Context) error {
	err := s.handle(ctx, s.Kind, toolscache.ResourceEventHandlerFuncs{
		AddFunc:    s.cachedChanged,
		UpdateFunc: func(_, item any) { s.cachedChanged(item) },
		DeleteFunc: s.cachedLeft,
	})
	for _, child := range s.Children {
		if err == nil && child.Filter.Selective() {
			err = s.handle(ctx, child, toolscache.ResourceEventHandlerFuncs{DeleteFunc: func(item any) { s.childLeft(child, item) }})
		}
	}
	return err
}

func (s *Steward) handle(ctx context.Context, kind Kind, handler toolscache.ResourceEventHandler) error {
	informer, err := s.Cache.GetInformer(ctx, kind.empty())
	if err != nil {
		return fmt.Errorf("cannot watch %s: %w", kind.GVK.GroupKind(), err)
	}
	registration, err := informer.AddEventHandler(handler)
	if err != nil {
		return fmt.Errorf("cannot watch %s: %w", kind.GVK.GroupKind(), err)
	}
	select {
	case <-registration.HasSyncedChecker().Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// lastState returns the object of a delete event.
func lastState(item any) (client.Object, bool) {
	if tombstone, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
		item = tombstone.Obj
	}
	object, ok := item.(client.Object)
	return object, ok
}

func (s *Steward) cachedChanged(item any) {
	object, ok := item.(client.Object)
	if !ok {
		return
	}
	var had, same, first bool
	e := s.change(client.ObjectKeyFromObject(object), func(e *entry) {
		last := e.cached
		e.cached, e.stray, had, first = object, false, e.tenancy != nil, last == nil
		same = last != nil && s.sameOwnership(last, object) && (e.rest.action == sharding.Reconcile || e.rest.action == sharding.Ignore)
		if object.GetDeletionTimestamp() != nil && (last == nil || last.GetDeletionTimestamp() == nil || last.GetUID() != object.GetUID()) {
			e.terminatingSince = s.Clock()
			if had {
				// A predicate may swallow this event, and cleanup must not wait.
				e.tenancy.skipped = true
			}
		}
		if had && e.tenancy.uid == object.GetUID() {
			e.tenancy.last = object
		} else if had && (last == nil || last.GetUID() != object.GetUID()) {
			// A successor now waits for the last calls, which may be in backoff.
			e.tenancy.skipped = true
		}
		if !same {
			e.rest = outcome{}
		}
	})
	switch {
	case same:
	case had:
		s.enqueue(e.key, held)
	case first && object.GetAnnotations()[s.Config.Profile.Keys.Claim] != "":
		s.enqueue(e.key, bulk) // It has come with the first list, or with its partition.
	default:
		s.enqueue(e.key, changed)
	}
}

// sameOwnership reports whether two versions are sure to get the same verdict.
func (s *Steward) sameOwnership(a, b client.Object) bool {
	keys := &s.Config.Profile.Keys
	agree := func(a, b map[string]string, keys ...string) bool {
		return !slices.ContainsFunc(keys, func(key string) bool { return a[key] != b[key] })
	}
	return a.GetUID() == b.GetUID() && a.GetDeletionTimestamp().Equal(b.GetDeletionTimestamp()) &&
		agree(a.GetAnnotations(), b.GetAnnotations(), keys.Route, keys.Loan, keys.Claim) &&
		agree(a.GetLabels(), b.GetLabels(), keys.Holder, keys.Partition) &&
		slices.Equal(a.GetFinalizers(), b.GetFinalizers())
}

// cachedLeft takes a DELETED event, which may only mean that the object has
// left a filter.
func (s *Steward) cachedLeft(item any) {
	object, ok := lastState(item)
	if !ok {
		return
	}
	e := s.change(client.ObjectKeyFromObject(object), func(e *entry) {
		e.cached, e.rest = nil, outcome{}
		// The view is read under the lock, so it is no older than that of a sweep which saw the object cached.
		e.stray = s.Filter.Selective() && s.marked(object) && s.Member.View().Partitions().Has(e.partition)
		if t := e.tenancy; t != nil && t.uid == object.GetUID() && !object.GetCreationTimestamp().Time.IsZero() {
			t.last = object
		}
	})
	s.enqueue(e.key, held)
}
