// Package authorview is the cache and the client that the author's code is given.
//
// Through them, an object that is merely outside the cache does not look deleted. A
// reconcile sees all that its object's last owner wrote, of whatever kind. And it never
// sees a new object in place of its own, or its own without the claim.
//
// The view finds the [Reconcile] in the context of a call. Package marks hides the marks.
package authorview

import (
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/controller/internal/marks"
	"envshard.dev/envshard/controller/internal/share"
)

// A View makes the author's cache and clients.
type View struct {
	store   *kinds.Store
	sharded *kinds.Sharded
	share   *share.Share
	marks   *marks.Guard
	// hasWork reports whether any reconcile is running.
	hasWork func() bool

	indexes concurrent.List[index]
	// latestSince is the latest [Reconcile.Since] of any reconcile.
	latestSince atomic.Uint64
}

func New(store *kinds.Store, sharded *kinds.Sharded, share *share.Share, marks *marks.Guard, hasWork func() bool) *View {
	return &View{store: store, sharded: sharded, share: share, marks: marks, hasWork: hasWork}
}

// Begin must be called before each reconcile, which may go on to read with a context that is not its own.
func (v *View) Begin(r Reconcile) {
	since := uint64(r.Since())
	for latest := v.latestSince.Load(); latest < since && !v.latestSince.CompareAndSwap(latest, since); {
		latest = v.latestSince.Load()
	}
}

// MarkedObjects tells the guard of the marks which resources have them: the claimed
// kinds, and with a partitioned cache their children too.
func MarkedObjects(sharded *kinds.Sharded, feeds *feed.Feeds, partitioned bool) marks.LookUp {
	return func(resource schema.GroupResource, key client.ObjectKey) (metav1.Object, bool) {
		for _, c := range sharded.Claimed.All() {
			for _, kind := range append([]*kinds.Kind{c.Kind}, c.Children...) {
				if p := kind.Profile(); p.Group == resource.Group && p.Resource == resource.Resource && (kind == c.Kind || partitioned) {
					cached, _ := feeds.Peek(kind.Example, key)
					return cached, true
				}
			}
		}
		return nil, false
	}
}
