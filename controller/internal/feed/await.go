package feed

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
)

// A standing says how an informer's store stands to its feed's applied selector.
type standing int

const (
	// unlisted has yet to list with a selector, and will take the latest.
	unlisted standing = iota
	// syncing is in its first list. Its readers wait for that by themselves, so
	// nobody else has to, should it never succeed.
	syncing
	// whole has all that the selector matches.
	whole
	// changing is on its way to another selector, even if this one is wanted again.
	changing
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
	for feed, standing := range f.running {
		if feed.kind == kind && standing != unlisted && (standing == changing || feed.applied != f.selectors[kind]) {
			return f.subscribe()
		}
	}
	return nil
}

// aim returns the selector that a feed is to follow, and notes that it will.
func (f *Feeds) aim(feed *feed) (selector string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	selector = f.selectors[feed.kind]
	switch standing, runs := f.running[feed]; {
	case !runs:
	case standing == unlisted, standing == syncing:
		f.running[feed], feed.applied = syncing, selector
		f.broadcast()
	case selector != feed.applied:
		f.running[feed] = changing
	}
	return selector
}

// apply notes the selector that a feed's informer now reflects.
func (f *Feeds) apply(feed *feed, selector string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	feed.applied = selector
	if _, runs := f.running[feed]; runs {
		f.running[feed] = whole
	}
	f.broadcast()
}

// A tracked informer counts for [Feeds.Await] for as long as it runs.
type tracked struct {
	toolscache.SharedIndexInformer
	feed *feed
}

func (t tracked) Run(stop <-chan struct{}) { t.RunWithContext(wait.ContextForChannel(stop)) }

func (t tracked) RunWithContext(ctx context.Context) {
	f := t.feed.feeds
	f.mu.Lock()
	if f.running == nil {
		f.running = map[*feed]standing{}
	}
	f.running[t.feed] = unlisted
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.running, t.feed)
		f.broadcast()
	}()
	t.SharedIndexInformer.RunWithContext(ctx)
}
