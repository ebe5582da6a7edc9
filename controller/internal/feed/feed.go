// Package feed stands between an informer and the API server. It reconnects
// promptly after an outage, and lets a label selector change under a running
// informer.
package feed

import (
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// NewInformerFunc is the type of cache.Options.NewInformer.
type NewInformerFunc = func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

// Feeds are the sources of one cache's informers. The zero value is ready.
type Feeds struct {
	// Partitioned must be set for [Feeds.Narrow]. It also has each informer keep
	// one copy of the metadata that its objects have in common.
	Partitioned bool

	mu        sync.Mutex
	selectors map[schema.GroupKind]string
	// running has the feeds whose informers run.
	running map[*feed]standing
	// changed, if not nil, is closed at the next change to either.
	changed chan struct{}
}

// Informers returns a constructor for informers that draw on these feeds. It
// builds on next, if that is not nil.
func (f *Feeds) Informers(scheme *runtime.Scheme, next NewInformerFunc) NewInformerFunc {
	if next == nil {
		next = toolscache.NewSharedIndexInformer
	}
	return func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		kind, _ := apiutil.GVKForObject(example, scheme) // A kind that is unknown is not narrowed.
		feed := &feed{ListWatch: Patient(source), feeds: f, kind: kind.GroupKind(), example: zero(example)}
		informer := next(feed, example, resync, indexers)
		feed.store = informer.GetStore()
		if f.Partitioned {
			return newSharing(tracked{informer, feed})
		}
		return informer
	}
}

// zero returns an empty object like example, which may be one that a reconcile
// passed to Get, and goes on to fill.
func zero(example runtime.Object) runtime.Object {
	object, _ := reflect.New(reflect.TypeOf(example).Elem()).Interface().(runtime.Object)
	object.GetObjectKind().SetGroupVersionKind(example.GetObjectKind().GroupVersionKind())
	return object
}

// Narrow adds a label selector to whatever else a kind's informers ask for, in
// place of the last one. The first call for a kind must precede their start,
// and their client must use [Transport].
func (f *Feeds) Narrow(kind schema.GroupKind, selector string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if last, ok := f.selectors[kind]; ok && last == selector {
		return
	}
	if f.selectors == nil {
		f.selectors = map[schema.GroupKind]string{}
	}
	f.selectors[kind] = selector
	f.broadcast()
}

// Narrowed reports whether a kind follows a selector.
func (f *Feeds) Narrowed(kind schema.GroupKind) bool {
	_, ok, _ := f.wanted(kind)
	return ok
}

func (f *Feeds) wanted(kind schema.GroupKind) (selector string, ok bool, changed <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	selector, ok = f.selectors[kind]
	return selector, ok, f.subscribe()
}

func (f *Feeds) subscribe() <-chan struct{} {
	if f.changed == nil {
		f.changed = make(chan struct{})
	}
	return f.changed
}

func (f *Feeds) broadcast() {
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}
