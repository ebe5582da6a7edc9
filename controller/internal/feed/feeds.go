// Package feed stands between the informers of a cache and the API server.
//
// It tells whether an informer's store is up to date, and waits until it is
// ([Feeds.CatchUp]). It lets a label selector change under a running informer
// ([Feeds.Narrow]), and compresses what no selector can narrow ([Feeds.Pack]). It also reconnects
// promptly after an outage, and keeps one copy of the metadata that cached objects have in common.
package feed

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"envshard.dev/envshard/controller/internal/concurrent"
)

// A Mark is a moment. Later marks are larger. The zero Mark is before everything.
type Mark uint64

// Feeds are the sources of one cache's informers. The zero value is ready for
// [Feeds.Install].
type Feeds struct {
	// metadata makes the lists of [Feeds.CatchUp].
	metadata metadata.Interface
	lastMark atomic.Uint64
	// groups has the informers that run. Every cached read searches it, so it
	// is replaced under mu, never changed, and read without a lock.
	groups  atomic.Pointer[[]*group]
	packers concurrent.List[*packer]
	// readsProtobuf says that Kubernetes' own kinds come in that encoding, as they do unless the config names another.
	readsProtobuf bool

	// mu guards the fields below, and those of groups and informers that say so.
	mu        sync.Mutex
	begun     bool
	selectors map[schema.GroupKind]string
	// changed, if not nil, is closed at the next change to anything under mu.
	changed chan struct{}
}

// Install changes the options of a cache so that its informers draw on these
// feeds. The options must have a scheme, a mapper and an HTTP client, as those
// have that a manager passes to NewCache.
func (f *Feeds) Install(config *rest.Config, options *cache.Options) (err error) {
	httpClient := *options.HTTPClient
	if httpClient.Transport == nil {
		httpClient.Transport = http.DefaultTransport
	}
	httpClient.Transport = transport{f, httpClient.Transport}
	if f.metadata, err = metadata.NewForConfigAndClient(config, &httpClient); err != nil {
		return fmt.Errorf("cannot build a client for lists of metadata: %w", err)
	}
	f.readsProtobuf = config.ContentType == ""
	scheme, mapper, newInformer := options.Scheme, options.Mapper, options.NewInformer
	if newInformer == nil {
		newInformer = toolscache.NewSharedIndexInformer
	}
	options.HTTPClient = &httpClient
	options.NewInformer = func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		// The cache has made both of these lookups already, to build the source.
		gvk, _ := apiutil.GVKForObject(example, scheme)
		mapping, err := mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
		if err != nil {
			return newInformer(source, example, resync, indexers)
		}
		in := &informer{feeds: f, server: Retrying(source), group: newGroup(scheme, example, mapping)}
		in.SharedIndexInformer = newInformer(&toolscache.ListWatch{ListWithContextFunc: in.list, WatchFuncWithContext: in.watch}, example, resync, indexers)
		return in
	}
	return nil
}

// Begin lets the informers make their first lists. Until it is called they wait,
// and so does whatever waits for the cache to sync.
func (f *Feeds) Begin() { f.update(func() { f.begun = true }) }

// Mark returns the present moment.
func (f *Feeds) Mark() Mark { return Mark(f.lastMark.Add(1)) }

// Narrow adds a label selector to whatever else a kind's informers ask for, in
// place of the last one. If the first call for a kind finds them running, their
// reflectors list again, which takes a second or so longer than a later change.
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
	for _, g := range f.running() {
		if g.gvk.GroupKind() == kind {
			g.demandList(f.Mark())
		}
	}
	f.publish()
}

// Narrowed reports whether a kind follows a selector.
func (f *Feeds) Narrowed(kind schema.GroupKind) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, ok := f.selectors[kind]
	return ok
}

// Serves reports whether the informers of example draw on these feeds.
func (f *Feeds) Serves(example runtime.Object) bool { return f.serving(example) != nil }

// Peek returns the store's own copy of an object, which must not be changed, or
// nil if it has none. known is false if no informer serves example.
func (f *Feeds) Peek(example client.Object, key types.NamespacedName) (object client.Object, known bool) {
	g := f.serving(example)
	if g == nil {
		return nil, false
	}
	storeKey := toolscache.NamespacedNameAsObjectName(key).String()
	for _, in := range g.informers() {
		if object := in.stored(storeKey); object != nil {
			return object, true
		}
	}
	return nil, true
}

// Listed returns a mark from when the informers of example last finished a list,
// which can hide changes that a watch would have shown. While a list is on its
// way into a store, that is now. It is zero if no informer serves example.
func (f *Feeds) Listed(example runtime.Object) Mark {
	g := f.serving(example)
	switch {
	case g == nil:
		return 0
	case g.storing.Load():
		return f.Mark()
	}
	return Mark(g.listed.Load())
}

// update makes a change under mu, and publishes it.
func (f *Feeds) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	f.publish()
}

// publish shows a change to those who read without the lock, and wakes those
// who wait. It needs mu.
func (f *Feeds) publish() {
	for _, g := range f.running() {
		g.summarize()
	}
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}

// test evaluates a condition under mu. The channel is closed when the answer
// may have changed.
func (f *Feeds) test(condition func() bool) (holds bool, changed <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed == nil {
		f.changed = make(chan struct{})
	}
	return condition(), f.changed
}

// await returns once a condition holds, which it evaluates under mu.
func (f *Feeds) await(ctx context.Context, condition func() bool) error {
	for {
		holds, changed := f.test(condition)
		if holds {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
