// Package feed stands between an informer and the API server. It reconnects
// promptly after an outage, and lets a label selector change under a running
// informer.
package feed

import (
	"context"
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
	// Sharing has each informer keep one copy of the metadata that its objects have in common.
	Sharing bool

	mu        sync.Mutex
	selectors map[schema.GroupKind]string
	// narrowed has the feeds that follow a selector and have listed.
	narrowed map[*feed]struct{}
	// changed, if not nil, is closed when a selector is set or applied.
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
		if f.Sharing {
			return newSharing(informer)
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
		f.selectors, f.narrowed = map[schema.GroupKind]string{}, map[*feed]struct{}{}
	}
	f.selectors[kind] = selector
	f.broadcast()
}

// Narrowed reports whether a kind follows a selector.
func (f *Feeds) Narrowed(kind schema.GroupKind) bool {
	_, ok, _ := f.wanted(kind)
	return ok
}

// Await returns once a kind's informers hold what its latest selector matches.
func (f *Feeds) Await(ctx context.Context, kind schema.GroupKind) error {
	for {
		changed := f.lagging(kind)
		if changed == nil {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (f *Feeds) lagging(kind schema.GroupKind) (changed <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for feed := range f.narrowed {
		if feed.kind == kind && feed.applied != f.selectors[kind] {
			return f.subscribe()
		}
	}
	return nil
}

func (f *Feeds) wanted(kind schema.GroupKind) (selector string, ok bool, changed <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	selector, ok = f.selectors[kind]
	return selector, ok, f.subscribe()
}

// apply notes the selector that a feed's informer now reflects. The informer
// runs for as long as ctx.
func (f *Feeds) apply(ctx context.Context, feed *feed, selector string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	feed.applied = selector
	if _, known := f.narrowed[feed]; !known {
		f.narrowed[feed] = struct{}{}
		context.AfterFunc(ctx, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			delete(f.narrowed, feed)
			f.broadcast()
		})
	}
	f.broadcast()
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
