// Package driver drives the state machines of package engine in a real
// process. It tells them what the informers, the Leases and the controllers do,
// and carries out their effects. It decides nothing about ownership itself.
//
// Claims, catching up and handovers run on a [Driver]'s own workers, so they
// never wait behind the author's code. A [Follower] places the work that has no
// claim. The [Reader] is what the author's code reads through, and the [Reporter]
// is what tells people.
package driver

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/health"
	"envshard.dev/envshard/controller/internal/marks"
	"envshard.dev/envshard/controller/internal/nsroute"
	"envshard.dev/envshard/controller/internal/workmeter"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
)

// An Instance is what the controllers of one process share.
type Instance struct {
	Reporter
	GiveUpAfter time.Duration
	Partitioned bool
	// PlainCache says that the author has no NewCache, which might change what is read.
	PlainCache   bool
	CacheOptions cache.Options
	// SyncTimeout is how long a controller's caches may take to sync.
	SyncTimeout time.Duration

	Member *sharding.Member
	Clock  lease.Clock
	// Cache is the manager's, underneath the [Reader]. Live bypasses it.
	Cache  cache.Cache
	Live   client.Client
	Feeds  *feed.Feeds
	Routes *nsroute.Routes
	Marks  *marks.Guard
	// Reconciled, if set, is told of each call to a controller, as it ends.
	Reconciled func(types.UID)

	drivers   list[*Driver]
	followers list[*Follower]
	// dispatchers has the sharded controllers that have not stopped, and unsharded the other Runnables.
	dispatchers list[*Dispatcher]
	unsharded   list[sharding.Controller]
	indexes     list[index]
	unclaimed   unclaimed
	// latestSince is the latest [feed.Mark] that any reconcile has had to catch up with.
	latestSince atomic.Uint64
	// health is the last that was reported, or nil.
	health atomic.Pointer[sharding.Health]
	meter  workmeter.Meter
	unwell health.Tracker

	// begun is closed once life and tasks are set. They last as long as the instance works.
	begun chan struct{}
	// ended is closed by End.
	ended chan struct{}
	life  context.Context
	tasks *sync.WaitGroup
	// startRoutes does its work once, for the first namespaced kind.
	startRoutes func() error

	// describeMu guards described, the last start-up report. It is nil until the first.
	describeMu sync.Mutex
	described  []sharding.Controller

	// shareMu guards share. It may be taken under a driver's lock.
	shareMu sync.Mutex
	share   share
}

// NewInstance returns an instance whose exported fields are yet to be set.
func NewInstance() *Instance {
	in := &Instance{Clock: lease.SystemClock(), Feeds: &feed.Feeds{}, begun: make(chan struct{}), ended: make(chan struct{})}
	in.startRoutes, in.unclaimed.reviews = sync.OnceValue(in.watchRoutes), make(chan struct{}, 1)
	return in
}

// A list seldom changes, and is read without a lock.
type list[T any] struct {
	mu    sync.Mutex
	items atomic.Pointer[[]T]
}

func (l *list[T]) all() []T { return ptr.Deref(l.items.Load(), nil) }

// find returns the first item that is wanted, or the zero value.
func (l *list[T]) find(wanted func(T) bool) (item T) {
	all := l.all()
	if i := slices.IndexFunc(all, wanted); i >= 0 {
		return all[i]
	}
	return item
}

func (l *list[T]) add(item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items.Store(new(append(slices.Clip(l.all()), item)))
}

func (l *list[T]) remove(unwanted func(T) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items.Store(new(slices.DeleteFunc(slices.Clone(l.all()), unwanted)))
}

// driverOf returns the driver of a kind, or nil.
func (in *Instance) driverOf(kind schema.GroupKind) *Driver {
	return in.drivers.find(func(d *Driver) bool { return d.is(kind) })
}

// followerOf returns the first controller of a kind that carries no claim, or nil.
func (in *Instance) followerOf(kind schema.GroupKind) *Follower {
	return in.followers.find(func(f *Follower) bool { return f.kind.is(kind) })
}

// sharded reports whether a kind has a sharded controller of its own.
func (in *Instance) sharded(kind schema.GroupKind) bool {
	return in.driverOf(kind) != nil || in.followerOf(kind) != nil
}

// Review makes every driver look at its objects again, because the view or a
// namespace's route has changed. It does not block.
func (in *Instance) Review() {
	for _, d := range in.drivers.all() {
		signal(d.reviews)
	}
	signal(in.unclaimed.reviews)
}

func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
