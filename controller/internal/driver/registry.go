package driver

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/kinds"
)

// A registry is how an instance's drivers, followers and dispatchers find each other.
type registry struct {
	drivers   concurrent.List[*Driver]
	followers concurrent.List[*Follower]
	// dispatchers has those of the controllers that have not stopped.
	dispatchers concurrent.List[*Dispatcher]
}

// driverOf returns the driver of a kind, or nil.
func (r *registry) driverOf(kind schema.GroupKind) *Driver {
	return r.drivers.Find(func(d *Driver) bool { return d.Is(kind) })
}

// followerOf returns the first controller of a kind that carries no claim, or nil.
func (r *registry) followerOf(kind schema.GroupKind) *Follower {
	return r.followers.Find(func(f *Follower) bool { return f.kind.Is(kind) })
}

// enqueueFollowers enqueues all that follows one object.
func (r *registry) enqueueFollowers(kind *kinds.Kind, root engine.Key) {
	r.eachFollower(kind, root, (*Follower).enqueue)
}

// eachFollower does something for all that follows one object. The kind may be nil.
func (r *registry) eachFollower(kind *kinds.Kind, root engine.Key, do func(*Follower, engine.Key)) {
	for _, f := range r.followers.All() {
		if kind != nil && f.root.Is(kind.GVK.GroupKind()) {
			f.mu.Lock()
			keys := f.keys.Of(root)
			f.mu.Unlock()
			for _, key := range keys {
				do(f, key)
			}
		}
	}
}
