package engine

import (
	"iter"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/lease"
)

// Nothing says when a controller has asked for a key for the last time, so the keys
// that have no object are kept up to these limits.
const (
	// MaxUnseen is for those that have never named one.
	MaxUnseen = 100_000
	// maxGone is for those of deleted objects.
	maxGone = 10_000
)

// A Key names an object, or whatever else a controller reconciles.
type Key = types.NamespacedName

// Followers is what one controller knows of its keys, if they carry no claim.
//
// Every instance hears every request, and all but one drop it. So each remembers
// what was asked for, to enqueue it when its root or its partition arrives. A
// state machine for each would cost too much for a kind as numerous as Pods.
// It is not safe for concurrent use.
type Followers struct {
	leaseDuration time.Duration
	// partitioned says that the cache has a root only while the instance has its partition.
	partitioned bool
	all         map[Key]follower
	// byRoot has those that have a root. A deleted one stays, because its last reconcile can change hands too.
	byRoot map[Key]sets.Set[Key]
	// uncached has the unseen keys and the gone ones, each in the order of their last
	// use, so that the oldest can be forgotten.
	uncached [cached]*simplelru.LRU[Key, struct{}]

	// running has the keys that are being reconciled, and handoffs those that are changing hands.
	running  sets.Set[Key]
	handoffs map[Key]handoff
	// owedSince is when each owed key was last seen not to be settled with another instance.
	owedSince map[Key]lease.Instant
}

type follower struct {
	// overtaken says that the key has changed hands since its last request, so that where that was placed no longer holds.
	overtaken bool
	// root is nil if it has none. A deleted object keeps its last.
	root *Key
	// permit is that of its last reconcile here, or nil.
	permit   *fence.WritePermit
	standing standing
	// asked says that the controller's sources have asked for it.
	asked bool
	// owed says that they have asked since its object went, and that it has not been reconciled here.
	owed bool
}

// pending reports whether the key needs a reconcile when it comes to this instance.
func (r follower) pending() bool { return r.standing != gone || r.owed }

type standing uint8

const (
	// unseen has been asked for, and no informer's event has shown an object.
	unseen standing = iota
	gone
	cached
)

// NewFollowers returns an empty table.
func NewFollowers(leaseDuration time.Duration, partitioned bool) *Followers {
	f := &Followers{
		leaseDuration: leaseDuration, partitioned: partitioned, all: map[Key]follower{}, byRoot: map[Key]sets.Set[Key]{},
		running: sets.Set[Key]{}, handoffs: map[Key]handoff{}, owedSince: map[Key]lease.Instant{},
	}
	for i := range f.uncached {
		f.uncached[i], _ = simplelru.NewLRU[Key, struct{}](MaxUnseen+1, nil) // Only a size below one fails.
	}
	return f
}

// Changed takes an informer's add or update. moved says that the key may now be
// another instance's work, so that it and its own followers must be enqueued.
// rerooted says that it had another root, or none: see [Followers.ChangedHands].
func (f *Followers) Changed(key Key, root *Key) (moved, rerooted bool) {
	before, known := f.all[key]
	f.put(key, follower{root: root, permit: before.permit, overtaken: before.overtaken, standing: cached, asked: before.asked && before.standing != gone})
	delete(f.owedSince, key)
	rerooted = before.standing == cached && !ptr.Equal(before.root, root)
	return !known || before.standing == gone || !ptr.Equal(before.root, root), rerooted
}

// Dropped takes an informer's delete.
func (f *Followers) Dropped(key Key) {
	before := f.all[key]
	f.put(key, follower{root: before.root, permit: before.permit, overtaken: before.overtaken, standing: gone, owed: before.owed})
}

// Requested notes a request for a key of which the store has no object, and
// returns its last known root.
func (f *Followers) Requested(key Key) (root *Key) {
	record := f.all[key]
	record.overtaken = false
	record.asked, record.owed = record.standing != gone, record.standing != unseen
	f.put(key, record)
	return record.root
}

// RequestedWithRoot notes a request for an object that the store has. The store is ahead of
// its listeners, so no Changed may have shown the object yet. rerooted is as for that.
func (f *Followers) RequestedWithRoot(key Key, root *Key) (rerooted bool) {
	record := f.all[key]
	if record.standing != cached {
		record = follower{root: root}
	}
	rerooted = !ptr.Equal(record.root, root)
	record.root, record.asked, record.overtaken = root, true, false
	f.put(key, record)
	return rerooted
}

// Shows reports whether the table has caught up with a store that has a key with some root, or lacks it.
// If not, [Followers.Changed] or [Followers.Dropped] is about to be called.
func (f *Followers) Shows(key Key, stored bool, root *Key) bool {
	record := f.all[key]
	return stored == (record.standing == cached) && (!stored || ptr.Equal(record.root, root))
}

// Asked reports whether a key is to be enqueued when it comes to this instance.
func (f *Followers) Asked(key Key) bool { return f.all[key].asked || f.all[key].owed }

// Forget drops a key, and reports whether it had been asked for.
func (f *Followers) Forget(key Key) (asked bool) {
	record, known := f.all[key]
	if known {
		f.remove(key)
	}
	return record.asked
}

// Full reports whether a new key that names no object would push out another.
func (f *Followers) Full() bool { return f.uncached[unseen].Len() == MaxUnseen }

// Of returns the followers of a root.
func (f *Followers) Of(root Key) []Key { return f.byRoot[root].UnsortedList() }

// All yields every key that may need a reconcile, with its root.
func (f *Followers) All() iter.Seq2[Key, *Key] {
	return func(yield func(Key, *Key) bool) {
		for key, record := range f.all {
			if record.pending() && !yield(key, record.root) {
				return
			}
		}
	}
}

// InPartitions returns the keys that are unclaimed work in some partitions, with their roots. A key that
// has a root is that only if the root is gone. within reports whether a key's partition is one of those.
func (f *Followers) InPartitions(within func(Key) bool) map[Key]*Key {
	found := map[Key]*Key{}
	for key, root := range f.All() {
		if within(ptr.Deref(root, key)) {
			found[key] = root
		}
	}
	return found
}

// update changes the record of a key, if there is one.
func (f *Followers) update(key Key, change func(*follower)) {
	if record, known := f.all[key]; known {
		change(&record)
		f.put(key, record)
	}
}

func (f *Followers) put(key Key, record follower) {
	if before := f.all[key]; before.standing == cached && record.standing == cached && ptr.Equal(before.root, record.root) {
		f.all[key] = record
		return
	}
	f.remove(key)
	f.all[key] = record
	if root := record.root; root != nil {
		if f.byRoot[*root] == nil {
			f.byRoot[*root] = sets.Set[Key]{}
		}
		f.byRoot[*root].Insert(key)
	}
	if record.standing != cached {
		list := f.uncached[record.standing]
		if list.Add(key, struct{}{}); list.Len() > [...]int{unseen: MaxUnseen, gone: maxGone}[record.standing] {
			oldest, _, _ := list.GetOldest()
			f.remove(oldest)
			delete(f.owedSince, oldest)
			delete(f.handoffs, oldest)
		}
	}
}

func (f *Followers) remove(key Key) {
	record := f.all[key]
	delete(f.all, key)
	if record.standing != cached {
		f.uncached[record.standing].Remove(key)
	}
	if root := record.root; root != nil && f.byRoot[*root].Delete(key).Len() == 0 {
		delete(f.byRoot, *root)
	}
}
