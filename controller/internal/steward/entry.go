package steward

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
)

// An entry is what a steward knows of one name.
type entry struct {
	key       types.NamespacedName
	partition sharding.Partition
	custody   *sharding.Custody

	mu sync.Mutex
	// cached is the informer's copy, and nil if it has none. It is read only.
	cached           client.Object
	terminatingSince lease.Instant
	// wanted says, by controller, that its sources have asked for this name. An
	// object that every predicate turns away is never claimed.
	wanted []bool
	// stray says that the object may exist, with marks of ours, outside the cache.
	stray bool
	// listed is the object's version in a list that began during listedTenure.
	listed       string
	listedTenure uint32
	// tenancy is nil unless the instance has the object.
	tenancy *tenancy

	// rest is the verdict on which the steward came to rest; zero while it works.
	rest outcome
	// told is the last problem that was reported.
	told complaint
	// leavingSince is when our claim was first seen beside a route to elsewhere.
	leavingSince time.Time
}

type outcome struct {
	action  sharding.Action
	problem sharding.Problem
}

// A tenancy lasts from when the instance gets an object until it lets go. Its
// fields are guarded by its entry's lock.
type tenancy struct {
	uid types.UID
	// last is the last known state. It is read only.
	last client.Object
	// departed says that the object is known to be deleted.
	departed bool
	// skipped says that a call is due which no source may ask for, such as one
	// that was dropped while the object was not cached.
	skipped bool
	// owed says that the object may have been reconciled, and not cleaned up.
	owed bool
	// freed says that our finalizer has been taken off.
	freed bool
	// lost are the children that have left the cache since the last reconcile.
	lost []lostChild
	// repairs are made at their first use.
	repairs [budgets]*rate.Limiter
	// duties has one for each controller.
	duties []duty
}

// A duty is one controller's part in a tenancy.
type duty struct {
	// scope is nil until the controller's first call.
	scope *scope.Scope
	// finalized and dismissed say that Finalize, and the call after the
	// deletion, are over.
	finalized, dismissed bool
	// failing says that cleanup has been unfinished since failingSince.
	failing      bool
	failingSince lease.Instant
}

func (s *Steward) lookup(key types.NamespacedName) *entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.entries[key]
}

// change calls update, with the entry locked, on the entry of a name. It makes
// the entry if there is none, and keeps it from being dropped meanwhile.
func (s *Steward) change(key types.NamespacedName, update func(*entry)) *entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[key]
	if e == nil {
		partition := sharding.PartitionOf(key.Namespace, key.Name, s.Config.Profile.ByNamespace)
		e = &entry{key: key, partition: partition, wanted: make([]bool, len(s.controllers))}
		e.custody = s.Member.NewCustody(partition, func() { s.enqueue(key, held) })
		s.entries[key] = e
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	update(e)
	return e
}

// drop forgets a name that has no object, unless work on it is outstanding.
func (s *Steward) drop(ctx context.Context, e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.cached != nil || e.tenancy != nil || e.stray || !e.custody.Vacant(s.Clock()) {
		return
	}
	// A controller can hear of a new object before we do, and will not ask twice.
	if s.Cache.Get(ctx, e.key, s.empty(), client.UnsafeDisableDeepCopy) == nil {
		return
	}
	delete(s.entries, e.key)
	// A map keeps the room of what has left it.
	if s.dropped++; s.dropped > len(s.entries)/4 {
		s.entries, s.dropped = maps.Collect(maps.All(s.entries)), 0
	}
}

func (s *Steward) all() []*entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	entries := make([]*entry, 0, len(s.entries))
	for _, e := range s.entries {
		entries = append(entries, e)
	}
	return entries
}

// marked reports whether an object carries our claim, labels or finalizer.
func (s *Steward) marked(object metav1.Object) bool {
	keys := &s.Config.Profile.Keys
	labels := object.GetLabels()
	return object.GetAnnotations()[keys.Claim] != "" || labels[keys.Holder] != "" || labels[keys.Partition] != "" || s.protected(object)
}

// claimed reports whether an object carries the claim of our current term.
func (s *Steward) claimed(object metav1.Object) bool {
	return object.GetAnnotations()[s.Config.Profile.Keys.Claim] == s.Member.View().Claim()
}

func (s *Steward) protected(object metav1.Object) bool {
	return slices.ContainsFunc(object.GetFinalizers(), s.Config.Profile.Keys.OwnsFinalizer)
}
