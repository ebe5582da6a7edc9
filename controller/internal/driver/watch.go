package driver

import (
	"context"
	"fmt"
	"math"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
// the kind's objects. It needs attaching.
func (d *Driver) watch(ctx context.Context) error {
	stop, err := d.listen(ctx, d.Kind, func(object client.Object) {
		d.tell(client.ObjectKeyFromObject(object), engine.CacheChanged{Copy: object})
		d.appeared(client.ObjectKeyFromObject(object))
	}, func(last client.Object) {
		d.tell(client.ObjectKeyFromObject(last), engine.CacheDropped{Last: last})
	})
	d.unwatch = append(d.unwatch, stop)
	for _, child := range d.Children {
		if err == nil && child.Filter().Selective() {
			stop, err = d.listen(ctx, child, func(client.Object) {}, func(last client.Object) { d.childDropped(child, last) })
			d.unwatch = append(d.unwatch, stop)
		}
	}
	return err
}

// listen returns when the listener has heard of every object. stop is never nil.
func (in *Instance) listen(ctx context.Context, kind *Kind, changed, dropped func(client.Object)) (stop func(), _ error) {
	give := func(to func(client.Object), item any) {
		if tombstone, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
			item = tombstone.Obj
		}
		if object, ok := item.(client.Object); ok {
			to(object)
		}
	}
	informer, err := in.Cache.GetInformer(ctx, kind.copyOf(kind.Example))
	if err != nil {
		return func() {}, fmt.Errorf("cannot watch %s: %w", kind.GVK.GroupKind(), err)
	}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(item any) { give(changed, item) },
		UpdateFunc: func(_, item any) { give(changed, item) },
		DeleteFunc: func(item any) { give(dropped, item) },
	})
	if err != nil {
		return func() {}, fmt.Errorf("cannot watch %s: %w", kind.GVK.GroupKind(), err)
	}
	toolscache.WaitFor(ctx, "", registration.HasSyncedChecker())
	return func() { _ = informer.RemoveEventHandler(registration) }, ctx.Err()
}

// repeat runs a task whenever it is asked to, and at an interval unless that is zero.
func repeat(ctx context.Context, asked <-chan struct{}, interval time.Duration, task func(context.Context)) {
	for tick := time.Tick(interval); ; task(ctx) {
		select {
		case <-ctx.Done():
			return
		case <-asked:
		case <-tick:
		}
	}
}

// review tells every object that the view has changed.
func (d *Driver) review(context.Context) {
	// Until the first partitions come, every verdict would be to do nothing.
	if !d.opened.isSet() && d.Member.View().Partitions().Len() == 0 {
		return
	}
	d.Refresh()
	d.tellAll(engine.ViewChanged{})
	// Had the controllers' workers begun at once, they would have taken every object
	// from their queues, only to find that it was not yet ours.
	d.opened.set()
}

// awaitCache reports whether the cache has caught up with the instance's
// partitions. If not, it gets the object a turn or a review. It needs the lock.
func (d *Driver) awaitCache(key types.NamespacedName, priority engine.Priority) bool {
	// Nothing is known of informers that the author's NewCache has made itself.
	mark, fed := d.Refresh(), d.Feeds.Serves(d.Example)
	if fed && d.Feeds.CaughtUp(d.Example, mark) {
		return true
	}
	if mark != d.readsFor {
		d.readsFor, d.directReads = mark, directReads
	}
	if d.directReads--; d.directReads >= 0 || !fed || priority > engine.Bulk {
		d.wake(key, engine.Wake{Priority: priority})
	} else {
		signal(d.catchUps)
	}
	return false
}

func (d *Driver) catchUp(ctx context.Context) {
	if err := d.Feeds.CatchUp(ctx, d.Example, d.Refresh()); err != nil && ctx.Err() == nil {
		d.Log.Error(err, "Cannot list the objects of new partitions; reading them one by one", "kind", d.GVK.Kind)
		d.mu.Lock()
		d.directReads = math.MaxInt
		d.mu.Unlock()
	}
	signal(d.reviews)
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
		selector = d.environmentSelector(view)
	}
	err := d.list(ctx, selector, pageSize, func(object *metav1.PartialObjectMetadata) bool {
		key := client.ObjectKeyFromObject(object)
		if view.Partitions().Has(d.partitionOf(key)) && d.rules.Marked(object) && d.Filter().MayExclude(object) {
			d.tell(key, engine.StrayListed{})
		}
		return true
	})
	if err != nil && ctx.Err() == nil {
		d.Log.Error(err, "Cannot search for objects that have left the filter", "kind", d.GVK.Kind)
	}
}
