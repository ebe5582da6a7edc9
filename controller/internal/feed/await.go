package feed

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
)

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
	selector, narrowed := f.selectors[kind]
	for feed, whole := range f.running {
		if narrowed && feed.kind == kind && (!whole || feed.applied != selector) {
			return f.subscribe()
		}
	}
	return nil
}

// leave notes that a feed's informer is about to lose what the applied selector
// matches. That selector may be wanted again before the next is applied.
func (f *Feeds) leave(feed *feed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.running[feed] {
		f.running[feed] = false
	}
}

// apply notes the selector that a feed's informer now reflects.
func (f *Feeds) apply(feed *feed, selector string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	feed.applied = selector
	if _, runs := f.running[feed]; runs {
		f.running[feed] = true
	}
	f.broadcast()
}

// A tracked informer counts for [Feeds.Await] from before its first list until it stops.
type tracked struct {
	toolscache.SharedIndexInformer
	feed *feed
}

func (t tracked) Run(stop <-chan struct{}) { t.RunWithContext(wait.ContextForChannel(stop)) }

func (t tracked) RunWithContext(ctx context.Context) {
	f := t.feed.feeds
	f.mu.Lock()
	if f.running == nil {
		f.running = map[*feed]bool{}
	}
	f.running[t.feed] = false
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.running, t.feed)
		f.broadcast()
	}()
	t.SharedIndexInformer.RunWithContext(ctx)
}
