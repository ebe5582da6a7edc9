package dryrun

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"envshard.dev/envshard/internal/shadowapi"
)

// A Change is what the shadow would make of an object. Before is nil for one that
// it would create, and After for one that it would delete. They may be equal.
type Change struct {
	Before, After *unstructured.Unstructured
	// Replaced says that the object would be deleted, and created again.
	Replaced bool
	// Unchecked is the server's answer, if it could not judge the object because
	// it lacks the result of an earlier dry run. After then has no defaults.
	Unchecked string
	// statusWritten says that After has a status which only its subresource can set.
	statusWritten bool
	// apart says that the server must be asked about each write by itself: see [writer.hasOwnRules].
	apart bool
	// inParent says of a Scale that its parent's change shows the same.
	inParent bool
}

// isLive reports whether After is a version of the object that the server has.
func (c Change) isLive() bool { return c.Before != nil && !c.Replaced }

// A Refusal is a write that the server, or the proxy, turned down.
type Refusal struct {
	Verb, Group, Resource, Subresource, Namespace, Name string
	Reason                                              string
}

// A key names an object. A Scale is recorded as an object of its own. The other
// subresources are views of the whole object.
type key struct {
	resource        schema.GroupVersionResource
	namespace, name string
	scale           bool
}

// A ledger is the cluster as the shadow's dry runs would have left it. All
// reconciles share it, so they see each other's writes as they would in a real run.
type ledger struct {
	mu sync.Mutex
	// changes never has an object changed in place, so one may be read without the lock.
	changes map[key]Change
	// collections has the keys of the changes, by their resource and then by their namespace.
	collections map[schema.GroupVersionResource]map[string][]key
	// writers has the IDs of the reconciles that have changed each object.
	writers map[key]sets.Set[string]
	// freed counts, for each address, the Services that have it on the server and no longer do here.
	freed map[string]int
	// history has every change in order, for the shadow's cache to follow.
	history []shadowapi.Written
	// refusals are by the ID of the reconcile.
	refusals map[string][]Refusal
	// closed says that the shadow has finished. What it does while it stops is not part of the result.
	closed bool
}

func (l *ledger) change(k key) (c Change, written bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c, written = l.changes[k]
	return c, written
}

// collection returns the changes to the objects of a resource, in one namespace or all.
func (l *ledger) collection(resource schema.GroupVersionResource, namespace string) map[key]Change {
	l.mu.Lock()
	defer l.mu.Unlock()
	byNamespace, selected := l.collections[resource], map[key]Change{}
	if namespace != "" {
		byNamespace = map[string][]key{namespace: byNamespace[namespace]}
	}
	for _, keys := range byNamespace {
		for _, k := range keys {
			if !k.scale {
				selected[k] = l.changes[k]
			}
		}
	}
	return selected
}

// anyNear reports whether a change matches that is to an object in a namespace, or in none.
func (l *ledger) anyNear(namespace string, matches func(key, Change) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	match := func(k key) bool { return matches(k, l.changes[k]) }
	for _, byNamespace := range l.collections {
		if slices.ContainsFunc(byNamespace[""], match) || slices.ContainsFunc(byNamespace[namespace], match) {
			return true
		}
	}
	return false
}

// commit records that a write has turned the object was into c.After, and returns
// the version to answer with. As on the server, a write that changes nothing keeps
// the resourceVersion, and an object goes with its last finalizer.
func (l *ledger) commit(k key, writer string, was object, c Change) object {
	l.mu.Lock()
	defer l.mu.Unlock()
	result := c.After
	last, written := l.changes[k]
	changed := !sameContent(was, result)
	if l.closed || (!changed && !written) {
		return result
	}
	if result != nil {
		version := 0
		if known := cmp.Or(last.After, c.Before); known != nil {
			version, _ = strconv.Atoi(known.GetResourceVersion())
		}
		if changed {
			version++
		}
		result.SetResourceVersion(strconv.Itoa(version))
		if was != nil && len(was.GetFinalizers()) > 0 && len(result.GetFinalizers()) == 0 &&
			result.GetDeletionTimestamp() != nil && ptr.Deref(result.GetDeletionGracePeriodSeconds(), 0) == 0 {
			c.After = nil
		}
	}
	if !written {
		l.index(k)
	}
	l.noteFreed(k, c)
	if changed {
		l.writers[k].Insert(writer)
		kind := cmp.Or(result, was).GroupVersionKind()
		entry := shadowapi.Written{Object: shadowapi.Object{Group: kind.Group, Kind: kind.Kind, Namespace: k.namespace, Name: k.name}, Version: kind.Version, By: writer}
		if c.After != nil {
			entry.Content = encodeObject(c.After)
		}
		l.history = append(l.history, entry)
	}
	l.changes[k] = c
	return result
}

// index makes room for the first change of an object.
func (l *ledger) index(k key) {
	if l.changes == nil {
		l.changes, l.writers, l.freed = map[key]Change{}, map[key]sets.Set[string]{}, map[string]int{}
		l.collections = map[schema.GroupVersionResource]map[string][]key{}
	}
	if l.collections[k.resource] == nil {
		l.collections[k.resource] = map[string][]key{}
	}
	l.collections[k.resource][k.namespace], l.writers[k] = append(l.collections[k.resource][k.namespace], k), sets.Set[string]{}
}

// sameContent compares two versions, but for the server's own bookkeeping. Either may be nil.
func sameContent(a, b object) bool {
	content := func(o object) map[string]any {
		if o == nil {
			return nil
		}
		fields := maps.Clone(o.Object)
		metadata, _ := fields["metadata"].(map[string]any)
		fields["metadata"] = without(metadata, "resourceVersion", "generation", "managedFields")
		return fields
	}
	return reflect.DeepEqual(content(a), content(b))
}

// without returns a shallow copy that lacks some fields.
func without(fields map[string]any, names ...string) map[string]any {
	fields = maps.Clone(fields)
	for _, name := range names {
		delete(fields, name)
	}
	return fields
}

// historyAfter returns the changes that follow the first known ones.
func (l *ledger) historyAfter(known int) []shadowapi.Written {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.history[min(max(known, 0), len(l.history)):]
}

func (l *ledger) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
}

// noteOutcome keeps the refusal of a write, until a later try of it goes through.
func (l *ledger) noteOutcome(r *request, answer reply) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	refused := Refusal{Verb: r.Verb, Group: r.APIGroup, Resource: cmp.Or(r.Resource, r.Path), Subresource: r.Subresource, Namespace: r.Namespace, Name: r.Name}
	refusals := slices.DeleteFunc(l.refusals[r.reconcile], func(earlier Refusal) bool {
		earlier.Reason = ""
		return earlier == refused
	})
	if err := answer.err(); err != nil && !isRoutine(r, err) {
		refused.Reason = err.Error()
		refusals = append(refusals, refused)
	}
	if l.refusals == nil {
		l.refusals = map[string][]Refusal{}
	}
	l.refusals[r.reconcile] = refusals
}

// isRoutine reports whether reconcilers count on an error: they create what may exist,
// delete what may be gone, and retry a conflict. If one does mind, its reconcile fails.
func isRoutine(r *request, err error) bool {
	return apierrors.IsAlreadyExists(err) || (apierrors.IsNotFound(err) && r.Verb != "create") ||
		(apierrors.IsConflict(err) && !apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict))
}

// distribute gives each reconcile its refusals, and each change to the first of the
// reconciles that made it. The last of them takes whatever is left.
func (l *ledger) distribute(reconciles []Reconcile) {
	l.mu.Lock()
	defer l.mu.Unlock()
	places := map[string]int{}
	for i, r := range reconciles {
		places[r.ID], reconciles[i].Refusals = i, slices.Clone(l.refusals[r.ID])
	}
	for _, k := range slices.SortedFunc(maps.Keys(l.changes), compareKeys) {
		c, first := l.changes[k], len(reconciles)-1
		if c.inParent {
			continue
		}
		for writer := range l.writers[k] {
			if place, reported := places[writer]; reported {
				first = min(first, place)
			}
		}
		c.Before, c.After = c.Before.DeepCopy(), c.After.DeepCopy()
		reconciles[first].Changes = append(reconciles[first].Changes, c)
	}
}

func compareKeys(a, b key) int {
	return cmp.Or(cmp.Compare(a.resource.Group, b.resource.Group), cmp.Compare(a.namespace, b.namespace),
		cmp.Compare(a.resource.Resource, b.resource.Resource), cmp.Compare(a.name, b.name))
}
