package driver

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/controller/internal/trigger"
	"envshard.dev/envshard/internal/telemetry"
)

// A Follower places the work of one controller whose objects carry no claim. It
// gives each key to the instance that has its root, or else its partition.
type Follower struct {
	*Dependencies
	registry  *registry
	unclaimed *unclaimed

	dispatcher *Dispatcher
	// kind is nil if the keys name no object, and root if they have no root.
	kind, root *kinds.Kind
	// absent is set if this follower takes those requests of a claimed kind's controller that name no object. It is that kind.
	absent *kinds.Kind
	// find is the author's, or nil.
	find     func(client.Object) (client.ObjectKey, bool)
	attached *concurrent.Latch
	unwatch  func()
	overflow sync.Once

	mu   sync.Mutex
	keys *engine.Followers
}

func newFollower(
	deps *Dependencies, registry *registry, unclaimed *unclaimed, disp *Dispatcher, kind *kinds.Kind, find func(client.Object) (client.ObjectKey, bool),
) *Follower {
	return &Follower{
		Dependencies: deps, registry: registry, unclaimed: unclaimed, dispatcher: disp, kind: kind, find: find,
		attached: concurrent.NewLatch(), unwatch: func() {}, keys: engine.NewFollowers(deps.Config.LeaseDuration, deps.Share.Partitioned()),
	}
}

func (f *Follower) ready() *concurrent.Latch { return f.attached }

func (f *Follower) attach(ctx context.Context, _ *Dispatcher) (err error) {
	if err := f.Store.Await(ctx, f.kind, f.root); err != nil {
		return err
	}
	if f.root != nil {
		if d := f.registry.driverOf(f.root.GVK.GroupKind()); d != nil {
			d.mu.Lock()
			d.rules.Followed = true
			d.mu.Unlock()
		}
	}
	f.unclaimed.start()
	if f.kind != nil {
		if f.unwatch, err = f.Store.Listen(ctx, f.kind, f.changed, f.dropped); err != nil {
			return err
		}
	}
	f.attached.Set()
	return nil
}

func (f *Follower) detach(*Dispatcher) { f.unwatch() }

func (f *Follower) shows(key engine.Key, stored bool, root *engine.Key) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.keys.Shows(key, stored, root)
}

// isOwnedBy reports whether a follower names its root by uid, and so cannot have been there before that.
func (f *Follower) isOwnedBy(key engine.Key, root client.Object) bool {
	if f.find != nil {
		return false
	}
	stored := f.Store.Cached(f.kind, key)
	return stored != nil && metav1.IsControlledBy(stored, root)
}

// An object's own followers go by its partition while it is missing, and otherwise by its root's. So changed
// and dropped have them change hands. That comes before the table shows the change, which AskRoot waits for.
func (f *Follower) changed(object client.Object, listed bool) {
	key, root := client.ObjectKeyFromObject(object), f.rootOf(object)
	came := f.shows(key, false, nil)
	if came && !listed {
		f.registry.eachFollower(f.kind, key, func(next *Follower, key engine.Key) {
			if !next.isOwnedBy(key, object) {
				next.changedHands(key, engine.Came(object), true)
			}
		})
	}
	f.mu.Lock()
	moved, rerooted := f.keys.Changed(key, root)
	f.mu.Unlock()
	if rerooted {
		f.changedHands(key, engine.Rerooted(root), true)
	}
	if moved {
		f.enqueue(key)
	} else if came {
		f.registry.enqueueFollowers(f.kind, key)
	}
}

// changedHands notes that a key and its own followers may have another owner now, with no drain.
func (f *Follower) changedHands(key engine.Key, change engine.Change, elsewhere bool) {
	f.mu.Lock()
	f.tellPeers(key, f.keys.ChangedHands(key, change, elsewhere && !f.Member.View().Alone(), f.Clock()))
	f.mu.Unlock()
	f.registry.eachFollower(f.kind, key, func(next *Follower, key engine.Key) { next.changedHands(key, change, elsewhere) })
}

func (f *Follower) dropped(last client.Object) {
	key := client.ObjectKeyFromObject(last)
	// If the store has a new object of this name, the controller may have asked for it already.
	if successor, _ := f.Store.Feeds.Peek(f.kind.Example, key); successor == nil {
		f.registry.eachFollower(f.kind, key, func(next *Follower, key engine.Key) { next.changedHands(key, engine.Went(last), true) })
		f.mu.Lock()
		f.keys.Dropped(key)
		f.mu.Unlock()
	}
	f.registry.enqueueFollowers(f.kind, key)
	f.Recorder.Forget(f.kind.Identify(last))
}

// tellPeers needs the lock, which keeps one key's notices in order.
func (f *Follower) tellPeers(key engine.Key, notice engine.Notice) {
	if notice == (engine.Notice{}) {
		return
	}
	request := f.dispatcher.requestFor(key)
	f.Member.Mailbox().SetFinishing(request, notice.Finishing)
	if request.FreedFor = string(notice.FreedFor); notice.FreedFor != "" {
		_ = f.Member.Mailbox().Forward(request) // Without it, the next owner waits for a lease duration.
	}
}

// freed takes a peer's notice that it has finished with a key.
func (f *Follower) freed(key engine.Key, freedFor engine.Change) {
	f.mu.Lock()
	f.keys.Freed(key, freedFor, f.Clock())
	f.mu.Unlock()
	f.enqueue(key)
}

// rootOf returns the key of an object's root, or nil if it has none.
func (f *Follower) rootOf(object client.Object) *engine.Key {
	if f.root == nil {
		return nil
	}
	var root engine.Key
	if f.find != nil {
		if key, ok := f.find(f.Marks.Hidden(object)); ok {
			root = key
		}
	} else if owner := metav1.GetControllerOfNoCopy(object); owner != nil && f.root.Is(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()) {
		root.Name = owner.Name
	}
	switch {
	case root.Name == "":
		return nil
	case !f.root.Namespaced():
		root.Namespace = ""
	case root.Namespace == "":
		root.Namespace = object.GetNamespace()
	}
	if f.root.Namespaced() && root.Namespace == "" {
		return nil // A cluster-scoped object has no namespace in which to look.
	}
	return new(root)
}

func (f *Follower) asked(key engine.Key) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.keys.Asked(key)
}

// enqueue enqueues a key that may have come to this instance, and its own followers.
func (f *Follower) enqueue(key engine.Key) {
	if f.asked(key) {
		// Nothing is kept for a follower, so it may also have been here before.
		f.dispatcher.request(key, telemetry.Trigger{Reason: trigger.Acquired, Inferred: true}, engine.Bulk)
	}
	f.registry.enqueueFollowers(f.kind, key)
}
