package driver

import (
	"maps"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/sharding"
)

// A Driver runs the state machines of one kind's objects.
type Driver struct {
	*Instance
	*Kind
	Children []*Kind

	// name and apiVersion are for telemetry.
	name, apiVersion string
	queue            priorityqueue.PriorityQueue[types.NamespacedName]
	// opened is set once the first partitions have been reviewed.
	opened latch
	// These ask [Driver.review], [Driver.catchUp] and [Driver.sweep] for another round.
	reviews, catchUps, sweeps chan struct{}

	// attaching is held while a controller starts or stops, and guards unwatch.
	attaching sync.Mutex
	// unwatch removes the driver's listeners. It is empty while there are none.
	unwatch []func()

	// mu guards what follows, and every entry. It is never held across I/O or the author's code.
	mu    sync.Mutex
	rules engine.Kind
	// reserved has the last controller that was given each number, and dispatchers the one
	// that runs under it, or nil.
	reserved, dispatchers []*Dispatcher
	entries               map[types.NamespacedName]*entry
	// forgotten counts the entries that have gone since the map was made.
	forgotten int
	departed  departed
	// directReads is how many more objects may catch up one by one, for readsFor.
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
	// scopes goes by controller. Each is made for its first call.
	scopes []*scope.Scope
	// lost are the children that have left the cache since the last reconcile.
	lost         []lostChild
	childRepairs engine.Budget
	track        track
}

func (in *Instance) newDriver(kind *Kind) *Driver {
	return &Driver{
		Instance: in, Kind: kind, name: strings.ToLower(kind.GVK.Kind), apiVersion: kind.GVK.GroupVersion().String(),
		rules:   engine.Kind{GroupKind: metav1.GroupKind(kind.GVK.GroupKind()), Config: &in.Config, GiveUpAfter: in.GiveUpAfter},
		reviews: make(chan struct{}, 1), catchUps: make(chan struct{}, 1), sweeps: make(chan struct{}, 1),
		opened: latch{done: make(chan struct{})}, entries: map[types.NamespacedName]*entry{},
	}
}

// A host is the instance as one object's machine sees it.
type host struct {
	driver *Driver
	key    types.NamespacedName
	// route is that of the namespace, if a worker has read it for its turn.
	route *string
}

func (h host) Member() *sharding.Member { return h.driver.Member }

func (h host) Wake() { h.driver.wake(h.key, engine.Wake{Priority: engine.Held}) }

func (h host) NamespaceRoute() (string, bool) {
	route, known := h.driver.Routes.Cached(h.key.Namespace)
	if !known && h.route != nil {
		return *h.route, true
	}
	return route, known
}

func (h host) Stored() metav1.Object {
	// With no controller there may be no informer, and a read would start one.
	if d := h.driver; d.rules.All != 0 {
		if stored := d.stored(d.Kind, h.key); stored != nil {
			return stored
		}
	}
	return nil
}

func (d *Driver) wake(key types.NamespacedName, wake engine.Wake) {
	d.queue.AddWithOpts(priorityqueue.AddOpts{After: wake.After, Priority: new(int(wake.Priority))}, key)
}

// tell gives an event that leads to no request and no call.
func (d *Driver) tell(key types.NamespacedName, event engine.Event) {
	host{driver: d, key: key}.step(event)
}

// tellAll gives an event to every object.
func (d *Driver) tellAll(event engine.Event) {
	d.mu.Lock()
	keys := slices.AppendSeq(make([]types.NamespacedName, 0, len(d.entries)), maps.Keys(d.entries))
	d.mu.Unlock()
	for _, key := range keys {
		d.tell(key, event)
	}
}

// A job is an effect that blocks, or none, with what the instance holds of its object.
type job struct {
	effect engine.Effect
	held   *held
	// scope is set for a Call.
	scope *scope.Scope
}

// step gives an event to the machine and carries out its effects, but for one
// that blocks. That one is for the caller.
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
		e = &entry{}
		e.Object, e.Partition = engine.NewObject(&d.rules), d.partitionOf(key)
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
			}
		case engine.EnqueueFollowers:
			unlocked = append(unlocked, func() { d.enqueueFollowers(d.Kind, key) })
		case engine.RootChanged:
			// This is done under the lock, so that no follower is placed before it.
			d.eachFollower(d.Kind, key, func(f *Follower, key engine.Key) { f.changedHands(key, effect.Elsewhere) })
		case engine.AwaitCache:
			if d.awaitCache(key, effect.Priority) {
				effects = append(effects, e.Step(engine.CaughtUp{CatchUp: effect.CatchUp, Copy: h.Stored()}, h, d.Clock())...)
			}
		case engine.Acquired:
			e.held = &held{uid: effect.UID, since: d.lastOwnerEnded(effect)}
			d.countHeld(e.Partition, +1)
		case engine.CleanedUp:
			unlocked = append(unlocked, d.scopeOf(key, e, effect.Controller).End)
		case engine.CallReleased:
			go d.callReleased(key, effect, slices.Clone(d.dispatchers))
		case engine.Ended:
			e.held = nil
			d.countHeld(e.Partition, -1)
			unlocked = append(unlocked, func() { d.ended(had, effect.Last) })
		case engine.Forget:
			d.forget(key)
		case engine.Report:
			unlocked = append(unlocked, func() { d.report(d.Kind, key, effect) })
		case engine.Call:
			left.effect, left.scope = effects[0], d.scopeOf(key, e, effect.Controller)
		default:
			left.effect = effect
		}
	}
	left.held = e.held
	return left
}

func (in *Instance) partitionOf(key types.NamespacedName) sharding.Partition {
	return sharding.PartitionOf(key.Namespace, key.Name, in.Config.Profile.ByNamespace)
}

// scopeOf returns a controller's scope for an object that the instance has. It needs the lock.
func (d *Driver) scopeOf(key types.NamespacedName, e *entry, controller int) *scope.Scope {
	h := e.held
	for len(h.scopes) <= controller {
		h.scopes = append(h.scopes, nil)
	}
	if disp := d.reserved[controller]; h.scopes[controller] == nil {
		h.scopes[controller] = &scope.Scope{UID: h.uid, Enqueue: func() { disp.enqueue(key, 0, engine.Changed) }}
	}
	return h.scopes[controller]
}

func (d *Driver) ended(h *held, last metav1.Object) {
	for _, s := range h.scopes {
		if s != nil {
			s.End()
		}
	}
	d.Recorder.Forget(d.identify(last))
}

func (d *Driver) forget(key types.NamespacedName) {
	delete(d.entries, key)
	// A map keeps the room of what has left it.
	if d.forgotten++; d.forgotten > len(d.entries)/4 {
		d.entries, d.forgotten = maps.Collect(maps.All(d.entries)), 0
	}
}
