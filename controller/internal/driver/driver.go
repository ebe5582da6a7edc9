package driver

import (
	"maps"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/protocol/roster"
)

// A Driver runs the state machines of one kind's objects.
type Driver struct {
	*Dependencies
	*kinds.Claimed
	registry  *registry
	tasks     *tasks
	routes    *namespaceRoutes
	unclaimed *unclaimed

	// name is the controller's in spans.
	name string
	// queue has the objects that need a request to the API server. It is nil until the first controller starts.
	queue priorityqueue.PriorityQueue[types.NamespacedName]
	// opened is set once the first partitions have been reviewed.
	opened *concurrent.Latch
	// These ask [Driver.review], [Driver.catchUp] and [Driver.sweep] for another round.
	reviews, catchUps, sweeps chan struct{}

	// attaching is held while a controller starts or stops, and guards unwatch.
	attaching sync.Mutex
	// unwatch removes the driver's listeners. It is empty while there are none.
	unwatch []func()

	// mu guards what follows, and every entry. It is never held across I/O or the author's code.
	mu    sync.Mutex
	rules engine.Kind
	// The state machines know a controller by its number. reserved has the last controller
	// that was given each number, and dispatchers has the one that runs under it now, or nil.
	reserved, dispatchers []*Dispatcher
	entries               map[types.NamespacedName]*entry
	// forgotten counts the entries that have gone since the map was made.
	forgotten int
	departed  departed
	unserved  namespacedRequests
	// directReads is how many more objects may be read one by one, while the cache has not reached the mark readsFor.
	directReads int
	readsFor    feed.Mark
}

// An entry is what a driver knows of one name.
type entry struct {
	engine.Tracker
	// held lasts from the effect Acquired until Ended.
	held *held
}

// held is what the author's code needs for an object that the instance has.
type held struct {
	uid types.UID
	// since is a moment after the last owner's last write, to this object or any other.
	since feed.Mark
	// scopes is indexed by the controller's number. Each is made for that controller's first call.
	scopes []*scope.Scope
	// lost are the children that have left the cache since the last reconcile.
	lost         []lostChild
	childRepairs engine.Budget
	progress     progress
}

func newDriver(deps *Dependencies, kind *kinds.Kind, registry *registry, tasks *tasks, routes *namespaceRoutes, unclaimed *unclaimed) *Driver {
	return &Driver{
		Dependencies: deps, Claimed: &kinds.Claimed{Kind: kind}, registry: registry, tasks: tasks, routes: routes, unclaimed: unclaimed,
		name:    strings.ToLower(kind.GVK.Kind),
		rules:   engine.Kind{GroupKind: metav1.GroupKind(kind.GVK.GroupKind()), Config: deps.Config, GiveUpAfter: deps.GiveUpAfter, Partitioned: deps.Share.Partitioned()},
		reviews: make(chan struct{}, 1), catchUps: make(chan struct{}, 1), sweeps: make(chan struct{}, 1),
		opened: concurrent.NewLatch(), entries: map[types.NamespacedName]*entry{}, unserved: namespacedRequests{},
	}
}

// A host is the instance as one object's machine sees it.
type host struct {
	driver *Driver
	key    types.NamespacedName
	// route is the namespace's route, if a worker has just read it.
	route *string
}

func (h host) Member() *member.Member { return h.driver.Member }

func (h host) Wake() { h.driver.wake(h.key, engine.Wake{Priority: engine.Held}) }

func (h host) NamespaceRoute() (string, bool) {
	route, known := h.driver.routes.Cached(h.key.Namespace)
	if !known && h.route != nil {
		return *h.route, true
	}
	return route, known
}

func (h host) Stored() metav1.Object {
	// With no controller there may be no informer, and a read would start one.
	if d := h.driver; d.rules.All != 0 {
		if stored := d.Store.Cached(d.Kind, h.key); stored != nil {
			return stored
		}
	}
	return nil
}

func (d *Driver) wake(key types.NamespacedName, wake engine.Wake) {
	d.queue.AddWithOpts(priorityqueue.AddOpts{After: wake.After, Priority: new(int(wake.Priority))}, key)
}

// notify gives an object's machine an event that cannot lead to a request or a call.
func (d *Driver) notify(key types.NamespacedName, event engine.Event) {
	host{driver: d, key: key}.step(event)
}

// notifyAll gives an event to every object.
func (d *Driver) notifyAll(event engine.Event) {
	d.mu.Lock()
	keys := slices.AppendSeq(make([]types.NamespacedName, 0, len(d.entries)), maps.Keys(d.entries))
	d.mu.Unlock()
	for _, key := range keys {
		d.notify(key, event)
	}
}

// A job is what a step leaves to its caller: the effect that blocks, if there is one, and what the instance holds of the object.
type job struct {
	effect engine.Effect
	held   *held
	// scope is set for a Call.
	scope *scope.Scope
}

// step gives an event to the machine and carries out its effects, except for one
// that blocks, such as a request to the API server or a call of the author's code.
func (h host) step(event engine.Event) (left job) {
	d, key := h.driver, h.key
	var unlocked []func()
	d.mu.Lock()
	defer func() {
		d.mu.Unlock()
		for _, do := range unlocked {
			do()
		}
	}()
	e := d.entries[key]
	if e == nil {
		e = &entry{Tracker: engine.Tracker{Object: engine.NewObject(&d.rules, d.partitionOf(key))}}
		d.entries[key] = e
	}
	if _, dropped := event.(engine.CacheDropped); dropped || (e.held != nil && e.Cached() == nil) {
		d.noteDeparted(key)
	}
	for effects := e.Step(event, h, d.Clock()); len(effects) > 0; effects = effects[1:] {
		switch effect, had := effects[0], e.held; effect := effect.(type) {
		case engine.Wake:
			d.wake(key, effect)
		case engine.Enqueue:
			for i := range (effect.Controllers & d.rules.All).Each() {
				d.dispatchers[i].enqueue(key, effect.After, effect.Priority)
				for r := range d.unserved[key] {
					if r.controller == i {
						d.dispatchers[i].enqueue(r.queued, effect.After, effect.Priority)
					}
				}
			}
		case engine.EnqueueFollowers:
			unlocked = append(unlocked, func() { d.registry.enqueueFollowers(d.Kind, key) })
		case engine.RootChanged:
			// This is done under the lock, so that no follower is placed before it.
			d.registry.eachFollower(d.Kind, key, func(f *Follower, key engine.Key) { f.changedHands(key, effect.Change, effect.Elsewhere) })
		case engine.AwaitCache:
			if d.awaitCache(key, effect.Priority) {
				effects = append(effects, e.Step(engine.CaughtUp{CatchUp: effect.CatchUp, Copy: h.Stored()}, h, d.Clock())...)
			}
		case engine.Acquired:
			e.held = &held{uid: effect.UID, since: d.lastOwnerEnded(effect)}
			d.Share.CountHeld(e.Partition, +1)
		case engine.CleanedUp:
			unlocked = append(unlocked, d.scopeOf(key, e, effect.Controller).End)
		case engine.CallReleased:
			go d.callReleased(key, effect, slices.Clone(d.dispatchers))
		case engine.Ended:
			e.held = nil
			d.Share.CountHeld(e.Partition, -1)
			unlocked = append(unlocked, func() { d.ended(had, effect.Last) })
		case engine.Forget:
			d.forget(key)
		case engine.Report:
			unlocked = append(unlocked, func() { d.Reporter.Problem(d.Kind, key, effect) })
		case engine.Call:
			left.effect, left.scope = effects[0], d.scopeOf(key, e, effect.Controller)
		default:
			left.effect = effect
		}
	}
	left.held = e.held
	return left
}

// scopeOf returns a controller's scope for an object that the instance has. It needs the lock.
func (d *Driver) scopeOf(key types.NamespacedName, e *entry, controller int) *scope.Scope {
	h := e.held
	for len(h.scopes) <= controller {
		h.scopes = append(h.scopes, nil)
	}
	if h.scopes[controller] == nil {
		h.scopes[controller] = &scope.Scope{UID: h.uid, Enqueue: d.reserved[controller].enqueuer(key)}
	}
	return h.scopes[controller]
}

func (d *Driver) ended(h *held, last metav1.Object) {
	for _, s := range h.scopes {
		if s != nil {
			s.End()
		}
	}
	d.Recorder.Forget(d.Identify(last))
}

func (d *Driver) forget(key types.NamespacedName) {
	delete(d.entries, key)
	delete(d.unserved, key)
	// A map never shrinks, so copy it once enough has left it.
	if d.forgotten++; d.forgotten > len(d.entries)/4 {
		d.entries, d.forgotten = maps.Collect(maps.All(d.entries)), 0
	}
}

// lastOwnerEnded returns a moment after all that an object's last owner wrote.
// The earlier it is, the likelier that the caches have passed it with no list.
func (d *Driver) lastOwnerEnded(how engine.Acquired) feed.Mark {
	switch grown := d.Share.Refresh(); {
	case !how.Claimed:
		return grown
	case how.SeenClaimed, d.Share.Partitioned() && len(d.Member.View().Environments(roster.Running)) > 1:
		// A partitioned cache cannot tell a new object from one that was just handed over.
		return d.Store.Feeds.Mark()
	default:
		// No copy had a claim, so it is new. But a list can skip versions, and an
		// earlier owner may have come and gone in those.
		return max(grown, d.Store.Feeds.Listed(d.Example))
	}
}
