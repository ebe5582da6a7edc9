package marks

import (
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/feed"
)

type (
	handler      = toolscache.ResourceEventHandler
	registration = toolscache.ResourceEventHandlerRegistration
)

func (g *Guard) informer(next cache.Informer, err error) (cache.Informer, error) {
	if err != nil {
		return nil, err
	}
	hidden := informer{next, g}
	if shared, ok := next.(toolscache.SharedIndexInformer); ok {
		// Some authors assert this type, to get at the store.
		return sharedInformer{hidden, otherMethods{sharedMethods{shared}}}, nil
	}
	return hidden, nil
}

type informer struct {
	cache.Informer
	guard *Guard
}

func (i informer) AddEventHandler(h handler) (registration, error) {
	return i.AddEventHandlerWithOptions(h, toolscache.HandlerOptions{})
}

func (i informer) AddEventHandlerWithResyncPeriod(h handler, period time.Duration) (registration, error) {
	return i.AddEventHandlerWithOptions(h, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (i informer) AddEventHandlerWithOptions(h handler, options toolscache.HandlerOptions) (registration, error) {
	return i.Informer.AddEventHandlerWithOptions(&listener{guard: i.guard, next: h}, options)
}

func (i informer) AddIndexers(indexers toolscache.Indexers) error {
	return i.Informer.AddIndexers(i.guard.hiddenIndexers(indexers))
}

func (g *Guard) hiddenIndexers(indexers toolscache.Indexers) toolscache.Indexers {
	hidden := toolscache.Indexers{}
	for name, index := range indexers {
		hidden[name] = func(item any) ([]string, error) { return index(g.hiddenItem(item)) }
	}
	return hidden
}

// A sharedInformer has the methods of informer, and the rest of a SharedIndexInformer's.
type sharedInformer struct {
	informer
	otherMethods
}

// otherMethods lies two levels down, so that informer's own methods and those that it embeds win.
type otherMethods struct{ sharedMethods }

type sharedMethods struct{ toolscache.SharedIndexInformer }

func (i sharedInformer) GetStore() toolscache.Store { return i.GetIndexer() }

func (i sharedInformer) GetIndexer() toolscache.Indexer {
	return indexer{i.SharedIndexInformer.GetIndexer(), i.guard}
}

type indexer struct {
	toolscache.Indexer
	guard *Guard
}

func (i indexer) AddIndexers(indexers toolscache.Indexers) error {
	return i.Indexer.AddIndexers(i.guard.hiddenIndexers(indexers))
}

func (i indexer) List() []any {
	items, _ := i.all(i.Indexer.List(), nil)
	return items
}

func (i indexer) Get(item any) (any, bool, error)        { return i.one(i.Indexer.Get(item)) }
func (i indexer) GetByKey(key string) (any, bool, error) { return i.one(i.Indexer.GetByKey(key)) }
func (i indexer) Index(name string, item any) ([]any, error) {
	return i.all(i.Indexer.Index(name, item))
}
func (i indexer) ByIndex(name, value string) ([]any, error) {
	return i.all(i.Indexer.ByIndex(name, value))
}

func (i indexer) one(item any, exists bool, err error) (any, bool, error) {
	return i.guard.hiddenItem(item), exists, err
}

func (i indexer) all(items []any, err error) ([]any, error) {
	for n, item := range items {
		items[n] = i.guard.hiddenItem(item)
	}
	return items, err
}

// hiddenItem is [Guard.Hidden] for whatever an informer hands out.
func (g *Guard) hiddenItem(item any) any {
	switch typed := feed.Unpacked(item).(type) {
	case client.Object:
		return g.Hidden(typed)
	case toolscache.DeletedFinalStateUnknown:
		typed.Obj = g.hiddenItem(typed.Obj)
		return typed
	default:
		return item
	}
}
