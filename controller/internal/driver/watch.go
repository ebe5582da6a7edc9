package driver

import (
	"context"
	"math"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/engine"
)

const (
	// directReads is how many objects of new partitions are read one by one, so
	// that work starts at once. The rest wait for the whole cache to catch up.
	directReads = 16
	// sweepEvery is how often a filtered kind is searched for strays, besides
	// whenever partitions arrive or an environment goes.
	sweepEvery = 10 * time.Minute
	pageSize   = 2000
)

// watch follows the kind and its children, and returns when it has seen all of
// the kind's objects. The caller holds d.attaching.
func (d *Driver) watch(ctx context.Context) error {
	stop, err := d.Store.Listen(ctx, d.Kind, func(object client.Object, listed bool) {
		d.notify(client.ObjectKeyFromObject(object), engine.CacheChanged{Copy: object, Listed: listed})
		d.appeared(client.ObjectKeyFromObject(object))
	}, func(last client.Object) {
		d.notify(client.ObjectKeyFromObject(last), engine.CacheDropped{Last: last})
	})
	d.unwatch = append(d.unwatch, stop)
	for _, child := range d.Children {
		if err == nil && child.Filter().Selective() {
			stop, err = d.Store.Listen(ctx, child, func(client.Object, bool) {}, func(last client.Object) { d.childDropped(child, last) })
			d.unwatch = append(d.unwatch, stop)
		}
	}
	return err
}

// review tells every object that the view has changed.
func (d *Driver) review(context.Context) {
	// Until the first partitions come, every verdict would be to do nothing.
	if !d.opened.IsSet() && d.Member.View().Partitions().Len() == 0 {
		return
	}
	d.Share.Refresh()
	d.notifyAll(engine.ViewChanged{})
	// Had the controllers' workers begun at once, they would have taken every object
	// from their queues, only to find that it was not yet ours.
	d.opened.Set()
}

// awaitCache reports whether the cache has caught up with the instance's
// partitions. If not, it gets the object a turn or a review. It needs the lock.
func (d *Driver) awaitCache(key types.NamespacedName, priority engine.Priority) bool {
	// Nothing is known of informers that the author's NewCache has made itself.
	mark, fed := d.Share.Refresh(), d.Store.Feeds.Serves(d.Example)
	if fed && d.Store.Feeds.CaughtUp(d.Example, mark) {
		return true
	}
	if mark != d.readsFor {
		d.readsFor, d.directReads = mark, directReads
	}
	if d.directReads--; d.directReads >= 0 || !fed || priority > engine.Bulk {
		d.wake(key, engine.Wake{Priority: priority})
	} else {
		concurrent.Signal(d.catchUps)
	}
	return false
}

func (d *Driver) catchUp(ctx context.Context) {
	if err := d.Store.Feeds.CatchUp(ctx, d.Example, d.Share.Refresh()); err != nil && ctx.Err() == nil {
		d.Log.Error(err, "Cannot list the objects of new partitions; reading them one by one", "kind", d.GVK.Kind)
		d.mu.Lock()
		d.directReads = math.MaxInt
		d.mu.Unlock()
	}
	concurrent.Signal(d.reviews)
}

// sweep looks for objects that left the filter while nobody watched. They may
// have nothing of ours but the finalizer, so no selector can find them.
func (d *Driver) sweep(ctx context.Context) {
	if !d.running() {
		return
	}
	view := d.Member.View()
	// Only the default environment lists everything. A laptop must not download
	// all of production to borrow one object.
	selector := ""
	if !d.Config.IsDefault() {
		selector = d.Share.EnvironmentSelector(view)
	}
	err := d.Store.List(ctx, d.Kind, selector, pageSize, func(object *metav1.PartialObjectMetadata) bool {
		key := client.ObjectKeyFromObject(object)
		if view.Partitions().Has(d.partitionOf(key)) && d.marked(object) && d.Filter().MayExclude(object) {
			d.notify(key, engine.StrayListed{})
		}
		return true
	})
	if err != nil && ctx.Err() == nil {
		d.Log.Error(err, "Cannot search for objects that have left the filter", "kind", d.GVK.Kind)
	}
}

func (d *Driver) marked(object metav1.Object) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rules.Marked(object)
}
