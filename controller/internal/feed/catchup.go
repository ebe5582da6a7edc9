package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// checkTimeout ends a check whose list the API server never answers.
const checkTimeout = time.Minute

// A check is one consistent list of a group's metadata, and the wait for the
// stores to reach it. It belongs to no caller, so that none can fail it for the rest.
type check struct {
	cancel context.CancelFunc
	// err is set, under Feeds.mu, if the list failed.
	err error
}

// CaughtUp reports whether [Feeds.CatchUp] would return at once.
func (f *Feeds) CaughtUp(example runtime.Object, since Mark) bool {
	g := f.serving(example)
	return g == nil || g.caughtUp(since)
}

func (g *group) caughtUp(since Mark) bool { return since < Mark(g.fresh.Load()) }

// CatchUp returns once the stores of the informers that serve example show
// everything that was written before since, under the kind's latest selector.
// The example is an object or a list. Only informers of its kind and its form
// (typed, unstructured or metadata-only) count.
//
// An object that was both created and deleted before since is in no list, so a
// watch that lags can still show it for a moment afterwards.
func (f *Feeds) CatchUp(ctx context.Context, example runtime.Object, since Mark) error {
	g := f.serving(example)
	if g == nil || g.caughtUp(since) {
		return nil
	}
	var joined *check
	var failure error
	err := f.await(ctx, func() bool {
		if g.caughtUp(since) {
			return true
		}
		if joined != nil && joined.err != nil {
			failure = joined.err
			return true
		}
		if g.needsCheck() {
			f.startCheck(logr.FromContextOrDiscard(ctx), g)
		}
		joined = g.check
		return false
	})
	if failure != nil {
		return fmt.Errorf("cannot list %s, to tell whether the cache is up to date: %w", g.resource.GroupResource(), failure)
	}
	return err
}

// Verify compares every store with the API server, and keeps nobody waiting. An informer
// whose store does not reach what the server has lists again. One that has lived through
// a restore of etcd needs that: its watch may skip changes, and report no error.
func (f *Feeds) Verify(log logr.Logger) {
	f.update(func() {
		for _, g := range f.running() {
			if g.needsCheck() {
				f.startCheck(log, g)
			}
		}
	})
}

// needsCheck is false beside a list that is due or under way, which will very likely
// do, and would cancel a check. It needs mu.
func (g *group) needsCheck() bool {
	return g.check == nil && !slices.ContainsFunc(g.informers(), func(in *informer) bool { return in.phase != noList || in.owesList() })
}

// startCheck needs mu.
func (f *Feeds) startCheck(log logr.Logger, g *group) {
	ctx, cancel := context.WithTimeout(logr.NewContext(context.Background(), log), checkTimeout)
	c, began, informers, scopes := &check{cancel: cancel}, f.Mark(), g.informers(), g.scopes.UnsortedList()
	g.check = c
	go func() {
		defer cancel()
		err := awaitStores(ctx, informers, func() (versions, error) { return f.listVersions(ctx, g, scopes) })
		if errors.Is(err, errStoreStuck) {
			log.Info("A watch has fallen behind; listing again", "resource", g.resource.GroupResource().String())
		}
		f.update(func() {
			switch g.check = nil; {
			case err == nil:
				g.checked = began
			case errors.Is(err, errStoreStuck):
				g.demandList(f.Mark())
			case !errors.Is(ctx.Err(), context.Canceled):
				c.err = err
			}
		})
	}()
}

// cancelCheck makes those who wait for a check decide afresh. It needs mu.
func (g *group) cancelCheck() {
	if g.check != nil {
		g.check.cancel()
	}
}

// listVersions makes a consistent read of what a group's informers should have.
func (f *Feeds) listVersions(ctx context.Context, g *group, scopes []scope) (versions, error) {
	if len(scopes) == 0 {
		return nil, errors.New("the cache has an HTTP client of its own: let NewCache keep the HTTPClient in its options")
	}
	listed := versions{}
	for _, s := range scopes {
		pages := pager.ListPager{PageSize: largePage, PageFn: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return RetryWhileAway(ctx, func() (runtime.Object, error) {
				return f.metadata.Resource(g.resource).Namespace(s.namespace).List(ctx, options)
			})
		}}
		if err := pages.EachListItem(ctx, metav1.ListOptions{LabelSelector: s.labelSelector, FieldSelector: s.fieldSelector}, listed.add); err != nil {
			return nil, err
		}
	}
	return listed, nil
}
