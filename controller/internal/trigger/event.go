package trigger

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/telemetry"
)

// An event is what an informer tells a handler.
type event struct {
	kind *schema.GroupVersionKind
	verb verb
	// before is nil unless the verb is changed.
	before, object client.Object
}

type verb int

const (
	added verb = iota
	changed
	removed
	resynced
)

// A relation is what an event's object is to a request.
type relation int

const (
	itself relation = iota
	child
	unrelated
)

var eventReasons = [...][4]string{
	itself:    {"object added", "object changed", "object removed", "object resynced"},
	child:     {"child added", "child changed", "child removed", "child resynced"},
	unrelated: {"watched object added", "watched object changed", "watched object removed", "watched object resynced"},
}

func (l *Ledger) relate(e *event, key Key) relation {
	// A map function may give a cluster-scoped object its source's namespace.
	if namespace := e.object.GetNamespace(); e.kind.GroupKind() == l.Kind && e.object.GetName() == key.Name && (namespace == key.Namespace || namespace == "") {
		return itself
	}
	owns := func(owner metav1.OwnerReference) bool {
		return owner.Name == key.Name && schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() == l.Kind
	}
	if (key.Namespace == "" || key.Namespace == e.object.GetNamespace()) &&
		(slices.ContainsFunc(e.object.GetOwnerReferences(), owns) || (e.before != nil && slices.ContainsFunc(e.before.GetOwnerReferences(), owns))) {
		return child
	}
	return unrelated
}

func (e *event) trigger(r relation) telemetry.Trigger {
	t := telemetry.Trigger{Reason: eventReasons[r][e.verb], Object: telemetry.Object{
		Kind: e.kind.Kind, Namespace: e.object.GetNamespace(), Name: e.object.GetName(), UID: e.object.GetUID(), ResourceVersion: e.object.GetResourceVersion(),
	}}
	switch e.verb {
	case changed:
		t.Before, t.After = e.before, e.object
	case removed:
		t.Object.ResourceVersion = ""
	case resynced:
		t.Object.UID = "" // No write has caused it.
	}
	return t
}

// IsChild reports whether a trigger is an event of a child of the request's object.
func IsChild(t telemetry.Trigger) bool { return slices.Contains(eventReasons[child][:], t.Reason) }

// Removed returns the trigger for an object that has left the cache: the request's own, or else a child.
func Removed(kind schema.GroupVersionKind, object client.Object, own bool) telemetry.Trigger {
	e := event{kind: &kind, verb: removed, object: object}
	if own {
		return e.trigger(itself)
	}
	return e.trigger(child)
}

// explain returns the trigger of a request that is being added now. It needs mu.
//
// A handler does not say which event it adds a request for. That is plain if only one is
// being handled, and is about the key or its child. Otherwise the timing is all that speaks
// for an event, since a channel could be adding just then. If two fit equally, neither is named.
func (l *Ledger) explain(key Key) telemetry.Trigger {
	var best *event
	closest, alone, tied := unrelated, true, false
	for _, e := range l.handling {
		if best != nil && *e.kind == *best.kind && e.object.GetUID() == best.object.GetUID() && e.object.GetName() == best.object.GetName() &&
			e.object.GetResourceVersion() == best.object.GetResourceVersion() {
			continue // Two sources watch this kind.
		}
		alone = best == nil
		if r := l.relate(e, key); best == nil || (r != unrelated && closest == unrelated) {
			best, closest, tied = e, r, false
		} else if (r == unrelated) == (closest == unrelated) {
			tied = true
		}
	}
	if best == nil || tied {
		return telemetry.Trigger{Reason: Unknown}
	}
	t := best.trigger(closest)
	t.Inferred = !alone || closest == unrelated
	return t
}

// Informer returns an informer whose new handlers the ledger watches at work.
func (l *Ledger) Informer(next cache.Informer, kind schema.GroupVersionKind) cache.Informer {
	if shared, ok := next.(toolscache.SharedIndexInformer); ok {
		// Some authors assert this type, to get at the store.
		return sharedInformer{shared, listener{ledger: l, kind: &kind}}
	}
	return informer{next, listener{ledger: l, kind: &kind}}
}

type informer struct {
	cache.Informer
	listener listener
}

type sharedInformer struct {
	toolscache.SharedIndexInformer
	listener listener
}

// AddEventHandlerWithOptions is the method that controller-runtime's sources call.
func (i informer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, o toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	i.listener.next = h
	return i.Informer.AddEventHandlerWithOptions(i.listener, o)
}

func (i sharedInformer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, o toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return informer{i.SharedIndexInformer, i.listener}.AddEventHandlerWithOptions(h, o)
}

type listener struct {
	ledger *Ledger
	kind   *schema.GroupVersionKind
	next   toolscache.ResourceEventHandler
}

func (l listener) OnAdd(item any, initial bool) {
	defer l.end(l.begin(added, nil, item))
	l.next.OnAdd(item, initial)
}

func (l listener) OnUpdate(old, item any) {
	before, _ := old.(client.Object)
	defer l.end(l.begin(changed, before, item))
	l.next.OnUpdate(old, item)
}

func (l listener) OnDelete(item any) {
	last := item
	if tombstone, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
		last = tombstone.Obj
	}
	defer l.end(l.begin(removed, nil, last))
	l.next.OnDelete(item)
}

func (l listener) begin(v verb, before client.Object, item any) *event {
	object, ok := item.(client.Object)
	if !ok {
		return nil
	}
	if before != nil && before.GetResourceVersion() == object.GetResourceVersion() {
		v, before = resynced, nil
	}
	e := &event{kind: l.kind, verb: v, before: before, object: object}
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	l.ledger.handling = append(l.ledger.handling, e)
	return e
}

func (l listener) end(e *event) {
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	l.ledger.handling = slices.DeleteFunc(l.ledger.handling, func(other *event) bool { return other == e })
}
