package ownership

import (
	"context"
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/controller/internal/trigger"
)

// forward returns what a controller must watch, so that the requests of sources which
// only one instance hears reach their objects' owners. Instances do not talk to each
// other, so a request travels as a change of an annotation on its object.
func (d *Driver) forward(g *Gate, sources []source.Source) []source.Source {
	if len(sources) == 0 {
		return nil
	}
	wake := d.Config.Profile.Keys.Wake()
	woken := predicate.NewPredicateFuncs(func(object client.Object) bool { return object.GetAnnotations()[wake] != "" })
	woken.UpdateFunc = func(e event.UpdateEvent) bool {
		now := e.ObjectNew.GetAnnotations()[wake]
		return now != "" && now != e.ObjectOld.GetAnnotations()[wake]
	}
	receiver := source.Kind[client.Object](d.Cache, d.copyOf(d.Example), &handler.EnqueueRequestForObject{}, woken)
	return []source.Source{forwarded{receiver, g}, source.Func(func(ctx context.Context, own queue) error {
		outbox := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
		context.AfterFunc(ctx, outbox.ShutDown)
		go d.deliver(ctx, outbox, g.triggers.Because(trigger.Forwarded, g.unwrapped(own)))
		for _, s := range sources {
			if err := s.Start(ctx, outbox); err != nil {
				return err
			}
		}
		return nil
	})}
}

// forwarded is the source of the requests that other instances have sent.
type forwarded struct {
	source.SyncingSource
	gate *Gate
}

func (f forwarded) Start(ctx context.Context, own queue) error {
	return f.SyncingSource.Start(ctx, f.gate.triggers.Because(trigger.Forwarded, f.gate.unwrapped(own)))
}

// deliver gives each request to the controller's own queue if the instance has the
// object, and otherwise to its owner.
func (d *Driver) deliver(ctx context.Context, outbox, own queue) {
	for {
		request, closed := outbox.Get()
		if closed {
			return
		}
		if d.has(request.NamespacedName) {
			own.Add(request)
		} else if err := d.wakeOwner(ctx, request.NamespacedName); client.IgnoreNotFound(err) != nil && ctx.Err() == nil {
			d.logFor(d.Kind, request.NamespacedName).Error(err, "Cannot forward a request to the object's owner")
			outbox.AddRateLimited(request)
		} else {
			outbox.Forget(request)
		}
		outbox.Done(request)
	}
}

func (d *Driver) has(key types.NamespacedName) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	e := d.entries[key]
	return e != nil && e.held != nil
}

func (d *Driver) wakeOwner(ctx context.Context, key types.NamespacedName) error {
	object := d.newMetadata()
	object.Namespace, object.Name = key.Namespace, key.Name
	annotations := map[string]string{d.Config.Profile.Keys.Wake(): time.Now().UTC().Format(time.RFC3339Nano)}
	patch, _ := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}}) // Strings always marshal.
	return d.Live.Patch(ctx, object, client.RawPatch(types.MergePatchType, patch))
}
