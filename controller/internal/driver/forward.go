package driver

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/controller/internal/trigger"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/telemetry"
)

// Every instance hears an informer's event, so all but the owner can drop its request. This
// file takes the requests that only one instance knows of to their owners.

// Source returns what the controller is to watch in place of one of the author's sources.
func (disp *Dispatcher) Source(s source.Source) source.Source {
	switch s.(type) {
	case nil, source.SyncingSource, *source.Informer:
		return s
	}
	disp.hasLocalSource.Store(true)
	return localSource{s, disp}
}

// A localSource may be fed in one instance alone, as a channel is by the leader.
type localSource struct {
	source.Source
	dispatcher *Dispatcher
}

func (l localSource) Start(ctx context.Context, own queue) error {
	return l.Source.Start(ctx, l.dispatcher.triggers.Because(trigger.Source, l.dispatcher.unwrapped(own)))
}

func (l localSource) String() string {
	if named, ok := l.Source.(fmt.Stringer); ok {
		return named.String()
	}
	return fmt.Sprintf("%T", l.Source)
}

// forward sends a request that is not this instance's to the others, unless they know of it anyway.
func (disp *Dispatcher) forward(key types.NamespacedName, triggers []telemetry.Trigger) {
	if !slices.ContainsFunc(triggers, func(t telemetry.Trigger) bool { return disp.heardOnlyHere(key, t) }) {
		return
	}
	if err := disp.in.deps.Member.Mailbox().Forward(disp.requestFor(key)); err != nil {
		disp.in.deps.Log.Error(err, "Cannot forward a request", "controller", disp.name)
	}
}

func (disp *Dispatcher) requestFor(key types.NamespacedName) format.Request {
	return format.Request{Controller: disp.name, Namespace: key.Namespace, Name: key.Name}
}

func (disp *Dispatcher) heardOnlyHere(key types.NamespacedName, t telemetry.Trigger) bool {
	switch t.Reason {
	case trigger.Source:
		return true
	case trigger.Timer, trigger.Retry:
		return !disp.placer.callsEachNewOwner() || disp.objectless.asked(key) // A key that names no object has no claim to go by.
	case trigger.Unknown:
		return disp.in.deps.Share.Partitioned()
	}
	// A map function may give a cluster-scoped object its source's namespace.
	itself := t.Object.Kind == disp.triggers.Kind.Kind && t.Object.Name == key.Name && (t.Object.Namespace == key.Namespace || t.Object.Namespace == "")
	if !disp.in.deps.Share.Partitioned() || t.Object.Kind == "" || itself {
		return false
	}
	// A Partitioned cache shows a claimed object to its owner alone, and a child to its parent's.
	return slices.ContainsFunc(disp.in.registry.drivers.All(), func(d *Driver) bool {
		return d.GVK.Kind == t.Object.Kind ||
			(!trigger.IsChild(t) && slices.ContainsFunc(d.Children, func(child *kinds.Kind) bool { return child.GVK.Kind == t.Object.Kind }))
	})
}

// Requested takes the requests that peers have forwarded. If some were missed, each
// controller that could have been sent one reconciles all that the instance has.
func (in *Instance) Requested(requests []format.Request, missed bool) {
	for _, disp := range in.registry.dispatchers.All() {
		for _, r := range requests {
			key := types.NamespacedName{Namespace: r.Namespace, Name: r.Name}
			switch f, follows := disp.placer.(*Follower); {
			case r.Controller != disp.name:
			case r.FreedFor == "":
				disp.request(key, telemetry.Trigger{Reason: trigger.Forwarded}, engine.Changed)
			case follows:
				f.freed(key, engine.Change(r.FreedFor))
			}
		}
		if missed && disp.placer.ready().IsSet() && (disp.hasLocalSource.Load() || in.deps.Share.Partitioned() || !disp.placer.callsEachNewOwner()) {
			go disp.placer.enqueueAll()
			if disp.objectless != nil && disp.hooks.Ordinary != nil {
				go disp.objectless.enqueueAll()
			}
		}
	}
}

// callsEachNewOwner is true if the kind has only one controller. An object is claimed only once some
// controller has asked for it, so the claim tells a new owner that this one wants the object.
func (d *Driver) callsEachNewOwner() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.rules.All.Several()
}

func (d *Driver) enqueueAll() { d.notifyAll(engine.ChildDropped{}) }

func (*Follower) callsEachNewOwner() bool { return false }

func (f *Follower) enqueueAll() {
	var keys []engine.Key
	f.mu.Lock()
	for key := range f.keys.All() {
		keys = append(keys, key)
	}
	f.mu.Unlock()
	for _, key := range keys {
		f.enqueue(key)
	}
}
