// Package marks keeps the library's labels and annotations, its marks, from the author's code.
//
// Operators copy an object's labels into pod templates, and hash its annotations. If they
// saw the marks, adopting envshard and every handover would restart their pods. So a [Guard]
// takes the marks off whatever is on its way to that code, and puts them back on what it writes.
//
// The library reads the same informers as the author, so the stores keep the marks.
package marks

import (
	"maps"
	"reflect"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/wire"
)

// maxRecent is how many objects' last replies are remembered.
const maxRecent = 1024

// A Guard hides one operator's marks. It is safe for concurrent use.
type Guard struct {
	keys *format.Keys
	// prefix is in every body that has a mark, so that most bodies need no parsing.
	prefix []byte
	lookUp LookUp
	// marked has each resource in whose replies a mark has been seen.
	marked sync.Map
	// recent has the marks that were taken off the latest replies. An update
	// often builds on a reply that the cache has yet to show.
	recent   *lru.Cache[wire.Target, *metav1.ObjectMeta]
	withheld *withheld
}

// A LookUp reports whether the library marks the objects of a resource. If so, it
// also returns the cache's own copy of one, or nil.
type LookUp func(schema.GroupResource, client.ObjectKey) (cached metav1.Object, marked bool)

// New returns a guard. lookUp may be nil.
func New(keys *format.Keys, lookUp LookUp) *Guard {
	g := &Guard{keys: keys, prefix: []byte(keys.Prefix()), lookUp: lookUp, withheld: newWithheld()}
	g.recent, _ = lru.New[wire.Target, *metav1.ObjectMeta](maxRecent) // Only a size below one fails.
	return g
}

// Hide takes the marks off an object. It replaces maps and changes none, so the
// object may share them with a cache's copy.
func (g *Guard) Hide(object metav1.Object) {
	labels, hadLabels := g.without(object.GetLabels())
	annotations, hadAnnotations := g.without(object.GetAnnotations())
	if hadLabels || hadAnnotations {
		unshare(object)
		object.SetLabels(labels)
		object.SetAnnotations(annotations)
	}
}

// Hidden returns an object without its marks, and leaves the given one as it is.
// The two share their other contents, so neither may be changed.
func (g *Guard) Hidden(object client.Object) client.Object {
	if object == nil || (!g.hasMark(object.GetAnnotations()) && !g.hasMark(object.GetLabels())) {
		return object
	}
	hidden := shallowCopy(object)
	g.Hide(hidden)
	return hidden
}

func shallowCopy(object client.Object) client.Object {
	original := reflect.ValueOf(object).Elem()
	copied := reflect.New(original.Type())
	copied.Elem().Set(original)
	result, _ := reflect.TypeAssert[client.Object](copied)
	unshare(result)
	return result
}

// unshare gives an unstructured object metadata of its own. A typed one has that in its struct.
func unshare(object metav1.Object) {
	if u, ok := object.(*unstructured.Unstructured); ok {
		if metadata, ok := u.Object["metadata"].(map[string]any); ok {
			u.Object = maps.Clone(u.Object)
			u.Object["metadata"] = maps.Clone(metadata)
		}
	}
}

func (g *Guard) hasMark(all map[string]string) bool {
	for key := range all {
		if g.keys.IsMark(key) {
			return true
		}
	}
	return false
}

// without returns nil if there are only marks, as the API server would for an object without them.
func (g *Guard) without(all map[string]string) (rest map[string]string, hadMarks bool) {
	if !g.hasMark(all) {
		return all, false
	}
	for key, value := range all {
		if !g.keys.IsMark(key) {
			rest = with(rest, key, value)
		}
	}
	return rest, true
}

// of returns an object's marks, and its resourceVersion.
func (g *Guard) of(object metav1.Object) *metav1.ObjectMeta {
	only := func(all map[string]string) (marks map[string]string) {
		for key, value := range all {
			if g.keys.IsMark(key) {
				marks = with(marks, key, value)
			}
		}
		return marks
	}
	return &metav1.ObjectMeta{ResourceVersion: object.GetResourceVersion(), Labels: only(object.GetLabels()), Annotations: only(object.GetAnnotations())}
}

func with(m map[string]string, key, value string) map[string]string {
	if m == nil {
		m = map[string]string{}
	}
	m[key] = value
	return m
}

// merged returns a map with the keys of both. The first wins, and neither is changed.
func merged(first, second map[string]string) map[string]string {
	if len(second) == 0 {
		return first
	}
	all := maps.Clone(second)
	maps.Copy(all, first)
	return all
}

// protects reports whether a write must leave a key as it is stored. An operator may route
// or pause an object on purpose. But a write that also names the claim has copied the marks
// from an object that was read past the guard, and then none of them is meant.
func (g *Guard) protects(key string, namesClaim bool) bool {
	return g.keys.IsMark(key) && (namesClaim || (key != g.keys.Route && key != g.keys.Pause()))
}
