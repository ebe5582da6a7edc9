package shadow

import (
	"maps"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file indexes the dry runs. A run has a List or more for each object, so it would
// take quadratic time if each List looked at every dry run of its kind.

// changes has the dry runs of one kind. The lock of [dryRuns] guards it.
type changes struct {
	// versions has nil for an object that was deleted.
	versions map[client.ObjectKey]*version
	// namespaces has those of the versions, which is "" alone for a cluster-scoped kind.
	namespaces sets.Set[string]
	// lookups has one for each property that a List has selected by.
	lookups map[property]*lookup
}

// A property is a label or a field index. The zero property has the value "" in every object.
type property struct {
	label string
	index index
}

// A condition asks for the objects in which a property has one of some values.
type condition struct {
	property property
	wanted   []string
	extract  func(*version) ([]string, error)
}

// A lookup finds objects by the values of one property. An object that exists is either filed or unfiled.
type lookup struct {
	unfiled map[client.ObjectKey]*version
	keys    map[term]sets.Set[client.ObjectKey]
	// terms says where in keys an object is filed.
	terms map[client.ObjectKey][]term
}

// A term is a value in a namespace, or in all of them if that is "".
type term struct{ namespace, value string }

func (c *changes) set(key client.ObjectKey, v *version) {
	c.versions[key] = v
	c.namespaces.Insert(key.Namespace)
	for _, l := range c.lookups {
		l.unfile(key, v)
	}
}

func (l *lookup) unfile(key client.ObjectKey, v *version) {
	for _, t := range l.terms[key] {
		l.keys[t].Delete(key)
	}
	delete(l.terms, key)
	if l.unfiled[key] = v; v == nil {
		delete(l.unfiled, key)
	}
}

func (l *lookup) file(key client.ObjectKey, values []string) {
	// A map keeps its size when it is emptied, and every List goes through this one.
	if delete(l.unfiled, key); len(l.unfiled) == 0 {
		l.unfiled = map[client.ObjectKey]*version{}
	}
	for _, value := range values {
		for _, t := range []term{{"", value}, {key.Namespace, value}} {
			if l.keys[t] == nil {
				l.keys[t] = sets.Set[client.ObjectKey]{}
			}
			l.keys[t].Insert(key)
			l.terms[key] = append(l.terms[key], t)
		}
	}
}

// touches reports whether a dry run has changed a kind in a namespace, or in any if that is "".
func (d *dryRuns) touches(kind schema.GroupVersionKind, namespace string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.kinds[kind]
	return c != nil && (namespace == "" || c.namespaces.HasAny("", namespace))
}

// catchUp files the versions that are new to a condition's lookup. It extracts their
// values outside the lock, because an author's index function may read the cache.
func (d *dryRuns) catchUp(kind schema.GroupVersionKind, by condition) {
	d.mu.Lock()
	c := d.kinds[kind]
	l := c.lookups[by.property]
	if l == nil {
		l = &lookup{unfiled: map[client.ObjectKey]*version{}, keys: map[term]sets.Set[client.ObjectKey]{}, terms: map[client.ObjectKey][]term{}}
		for key, v := range c.versions {
			l.unfile(key, v)
		}
		c.lookups[by.property] = l
	}
	unfiled := maps.Clone(l.unfiled)
	d.mu.Unlock()

	for key, v := range unfiled {
		values, err := by.extract(v)
		if err != nil {
			continue // It stays unfiled, so each List of its namespace reports the error.
		}
		d.mu.Lock()
		if l.unfiled[key] == v {
			l.file(key, values)
		}
		d.mu.Unlock()
	}
}

// list returns the versions in a namespace that may meet all conditions, and which of the cached
// keys a dry run has replaced or deleted. Both are as of one moment, or an object could be in
// neither the cache's part of a List nor this one. It needs a condition, and a kind that [dryRuns.touches].
func (d *dryRuns) list(
	kind schema.GroupVersionKind, namespace string, conditions []condition, cached []client.ObjectKey,
) (candidates map[client.ObjectKey]*version, outdated sets.Set[client.ObjectKey]) {
	for _, by := range conditions {
		d.catchUp(kind, by)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.kinds[kind]
	if c.namespaces.Has("") {
		namespace = "" // The cache ignores it for a cluster-scoped kind.
	}
	var narrowest condition
	fewest := -1
	for _, by := range conditions {
		count := 0
		for _, value := range by.wanted {
			count += len(c.lookups[by.property].keys[term{namespace, value}])
		}
		if fewest < 0 || count < fewest {
			narrowest, fewest = by, count
		}
	}

	l := c.lookups[narrowest.property]
	candidates, outdated = map[client.ObjectKey]*version{}, sets.Set[client.ObjectKey]{}
	for _, value := range narrowest.wanted {
		for key := range l.keys[term{namespace, value}] {
			candidates[key] = c.versions[key]
		}
	}
	for key, v := range l.unfiled {
		if namespace == "" || key.Namespace == namespace {
			candidates[key] = v
		}
	}
	for _, key := range cached {
		if _, changed := c.versions[key]; changed {
			outdated.Insert(key)
		}
	}
	return candidates, outdated
}
