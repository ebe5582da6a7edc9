package driver

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/lease"
)

const partitions = 256

// unclaimed is the instance's right to the work that has no claim: one access for
// each partition, which all such controllers share.
type unclaimed struct {
	member   *member.Member
	clock    lease.Clock
	registry *registry
	tasks    *tasks

	once     sync.Once
	reviews  chan struct{}
	accesses [partitions]*fence.Access
}

func newUnclaimed(member *member.Member, clock lease.Clock, registry *registry, tasks *tasks) *unclaimed {
	return &unclaimed{member: member, clock: clock, registry: registry, tasks: tasks, reviews: make(chan struct{}, 1)}
}

// start is called when there is such work. An operator with none pays nothing for it.
func (u *unclaimed) start() {
	u.once.Do(func() {
		for p := range u.accesses {
			u.accesses[p] = u.member.Fence().NewAccess(format.Partition(p), func() { concurrent.Signal(u.reviews) })
		}
		concurrent.Signal(u.reviews)
		u.tasks.repeat(u.reviews, 0, u.review)
	})
}

func (u *unclaimed) review(context.Context) {
	var admitted [partitions]bool
	for p, access := range u.accesses {
		admitted[p] = access.Unclaimed(u.clock())
	}
	if admitted != [partitions]bool{} {
		for _, f := range u.registry.followers.All() {
			f.enqueueUnclaimed(&admitted)
		}
	}
}

// enqueueUnclaimed enqueues the unclaimed work of partitions that have been admitted.
func (f *Follower) enqueueUnclaimed(admitted *[partitions]bool) {
	if !f.attached.IsSet() {
		return // Its workers have taken no request yet.
	}
	f.mu.Lock()
	// The key is a root's, or else a request's, which may have a namespace that its object lacks.
	due := f.keys.InPartitions(func(key engine.Key) bool {
		return admitted[f.partitionOf(key)] || admitted[f.partitionOf(f.keyFor(key))]
	})
	f.mu.Unlock()
	for key, root := range due {
		// A root that exists enqueues its own followers.
		if root == nil || !f.inStore(f.root.GVK.GroupKind(), *root) {
			f.enqueue(key)
		}
	}
}

func (f *Follower) inStore(kind schema.GroupKind, key engine.Key) bool {
	var stored client.Object
	if d := f.registry.driverOf(kind); d != nil {
		stored, _ = f.Store.Feeds.Peek(d.Example, key)
	} else if other := f.registry.followerOf(kind); other != nil {
		stored, _ = f.Store.Feeds.Peek(other.kind.Example, key)
	}
	return stored != nil
}
