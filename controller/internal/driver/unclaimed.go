package driver

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/sharding"
)

const partitions = 256

// unclaimed is the instance's right to the work that has no claim: one custody for
// each partition, which all such controllers share.
type unclaimed struct {
	once      sync.Once
	reviews   chan struct{}
	custodies [partitions]*sharding.Custody
}

func (u *unclaimed) start(in *Instance) {
	u.once.Do(func() {
		for p := range u.custodies {
			u.custodies[p] = in.Member.NewCustody(sharding.Partition(p), func() { signal(u.reviews) })
		}
		signal(u.reviews)
		in.tasks.Go(func() { repeat(in.life, u.reviews, 0, func(context.Context) { u.review(in) }) })
	})
}

func (u *unclaimed) review(in *Instance) {
	var admitted [partitions]bool
	for p, custody := range u.custodies {
		admitted[p] = custody.Unclaimed(in.Clock())
	}
	if admitted != [partitions]bool{} {
		for _, f := range in.followers.all() {
			f.enqueueUnclaimed(&admitted)
		}
	}
}

// enqueueUnclaimed enqueues the unclaimed work of partitions that have been admitted.
func (f *Follower) enqueueUnclaimed(admitted *[partitions]bool) {
	if !f.attached.isSet() {
		return // Its workers have taken no request yet.
	}
	f.mu.Lock()
	due := f.keys.InPartitions(func(key engine.Key) bool { return admitted[f.partitionOf(key)] })
	f.mu.Unlock()
	for key, root := range due {
		// A root that exists enqueues its own followers.
		if root == nil || !f.inStore(f.root.GVK.GroupKind(), *root) {
			f.enqueue(key)
		}
	}
}

func (in *Instance) inStore(kind schema.GroupKind, key engine.Key) bool {
	var stored client.Object
	if d := in.driverOf(kind); d != nil {
		stored, _ = in.Feeds.Peek(d.Example, key)
	} else if f := in.followerOf(kind); f != nil {
		stored, _ = in.Feeds.Peek(f.kind.Example, key)
	}
	return stored != nil
}
