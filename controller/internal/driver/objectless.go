package driver

import (
	"context"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/trigger"
	"envshard.dev/envshard/internal/telemetry"
)

// A plain reconciler may be asked for a key that names no object: a made-up one that stands for
// everything, or the name of a parent whose children are left over. There is nothing to claim,
// so such a request is unclaimed work.

// maxDeparted bounds the memory of a mass deletion. Beyond it, a deletion may be reconciled twice.
const maxDeparted = 10_000

// departed has the names that have lately left the cache, oldest first. Requests for one of
// them belong to its deletion, which its last owner reconciles. The driver's lock guards it.
type departed struct {
	names *simplelru.LRU[types.NamespacedName, time.Duration]
}

func (d *Driver) noteDeparted(key types.NamespacedName) {
	if d.departed.names == nil {
		d.departed.names, _ = simplelru.NewLRU[types.NamespacedName, time.Duration](maxDeparted, nil) // Only a size below one fails.
		time.AfterFunc(d.Config.LeaseDuration, d.forgetDeparted)
	}
	d.departed.names.Add(key, d.Clock().Monotonic)
}

// hasDeparted needs the lock.
func (d *Driver) hasDeparted(key types.NamespacedName) bool {
	if d.departed.names == nil {
		return false
	}
	at, ok := d.departed.names.Peek(key)
	return ok && d.Clock().Monotonic-at < d.Config.LeaseDuration
}

// forgetDeparted forgets the names that left over a lease duration ago.
func (d *Driver) forgetDeparted() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for names := d.departed.names; names.Len() > 0; names.RemoveOldest() {
		if _, at, _ := names.GetOldest(); d.Clock().Monotonic-at < d.Config.LeaseDuration {
			time.AfterFunc(d.Config.LeaseDuration, d.forgetDeparted)
			return
		}
	}
	d.departed.names = nil
}

// admitObjectless takes a request that the object's machine has not admitted.
func (d *Driver) admitObjectless(ctx context.Context, disp *Dispatcher, queued types.NamespacedName, triggers []telemetry.Trigger) admission {
	key := d.KeyFor(queued)
	d.mu.Lock()
	known := d.entries[key] != nil || d.hasDeparted(key)
	d.mu.Unlock()
	if known {
		// The reconcile of its deletion has asked for another. That waits until the deletion is over everywhere.
		if disp.objectless.asked(key) && d.Store.Cached(d.Kind, key) == nil {
			disp.requestLater(key, trigger.Timer, d.Config.LeaseDuration)
		}
		return nil
	}
	disp.objectless.requested(key, nil)
	if d.Store.Cached(d.Kind, key) != nil {
		d.appeared(key) // It has come since the machine looked.
		return nil
	}
	if disp.hooks.Ordinary == nil {
		return nil
	}
	d.unclaimed.start()
	return disp.objectless.admit(ctx, disp, queued, triggers)
}

// appeared repeats the requests that came before the cache had their object. A channel's or a
// child's event can be that quick, and the controller's predicate may reject the object's own.
func (d *Driver) appeared(key types.NamespacedName) {
	for _, disp := range d.registry.dispatchers.All() {
		if f := disp.objectless; f != nil && f.absent == d.Kind {
			f.mu.Lock()
			asked := f.keys.Forget(key)
			f.mu.Unlock()
			if asked {
				disp.add(key, 0, engine.Changed)
			}
		}
	}
}
