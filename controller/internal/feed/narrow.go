package feed

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A feed is one informer's source. When its selector changes it lists again
// and sends the difference down the open watch, so the informer, its indexes
// and its handlers stay as they are.
type feed struct {
	*toolscache.ListWatch
	feeds   *Feeds
	kind    schema.GroupKind
	example runtime.Object
	store   toolscache.Store

	// turn is held by the one list or watch that may use the fields below.
	turn sync.Mutex
	// known has the version of each object that the informer has been sent.
	known map[toolscache.ObjectName]version
	// listing is the selector of the pages of the reflector's list.
	listing string
	// last is the last change that a list has made, until the store shows it.
	last *change
	// applied is the selector that known reflects. Writing it takes feeds.mu too.
	applied string
}

type version struct {
	uid             types.UID
	resourceVersion string
}

func versionOf(object client.Object) version {
	return version{object.GetUID(), object.GetResourceVersion()}
}

// A change gives a name a version, or the zero one to remove it.
type change struct {
	name toolscache.ObjectName
	to   version
}

// IsWatchListSemanticsUnSupported makes the reflector of a narrowed kind list
// and then watch, so that the two can be told apart.
func (f *feed) IsWatchListSemanticsUnSupported() bool { return f.feeds.Narrowed(f.kind) }

func (f *feed) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	if !f.feeds.Narrowed(f.kind) {
		return f.ListWatch.ListWithContext(ctx, options)
	}
	f.turn.Lock()
	defer f.turn.Unlock()
	if options.Continue == "" {
		f.listing, f.known, f.last = f.feeds.aim(f), map[toolscache.ObjectName]version{}, nil
	}
	list, err := f.ListWatch.ListWithContext(withSelector(ctx, f.listing), options)
	if err != nil {
		return nil, err
	}
	return list, meta.EachListItem(list, func(item runtime.Object) error {
		f.note(watch.Event{Type: watch.Added, Object: item})
		if object, ok := item.(client.Object); ok {
			if c := (change{toolscache.MetaObjectToName(object), versionOf(object)}); !f.shows(c) {
				f.last = &c
			}
		}
		return nil
	})
}

func (f *feed) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if !f.feeds.Narrowed(f.kind) {
		return f.ListWatch.WatchWithContext(ctx, options)
	}
	f.turn.Lock()
	events := make(chan watch.Event)
	outer := watch.NewProxyWatcher(events)
	s := &stream{feed: f, events: events, options: options}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		select {
		case <-outer.StopChan():
		case <-ctx.Done():
		}
	}()
	go func() {
		defer f.turn.Unlock()
		defer close(events)
		defer cancel()
		s.run(ctx)
	}()
	return outer, nil
}

func (f *feed) note(event watch.Event) {
	object, ok := event.Object.(client.Object)
	switch {
	case !ok:
	case event.Type == watch.Deleted:
		delete(f.known, toolscache.MetaObjectToName(object))
	case event.Type == watch.Added, event.Type == watch.Modified:
		f.known[toolscache.MetaObjectToName(object)] = versionOf(object)
	}
}

// shows reports whether a change has passed through the informer's queue.
func (f *feed) shows(c change) bool {
	item, _, _ := f.store.GetByKey(c.name.String())
	if stored, ok := item.(client.Object); ok {
		return stored.GetResourceVersion() == c.to.resourceVersion
	}
	return c.to == version{}
}
