package fields

import (
	"encoding/json"
	"hash/maphash"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Values holds a hash for each leaf. A field that is absent reads as 0.
type Values map[Path]uint64

// An Object is one version of an object, without its values.
type Object struct {
	Values  Values
	seed    maphash.Seed
	managed []managedSet
}

// ReadObject reads an object in JSON.
func ReadObject(seed maphash.Seed, body []byte) (Object, bool) {
	var tree map[string]any
	var head struct {
		Metadata struct {
			ManagedFields []metav1.ManagedFieldsEntry `json:"managedFields"`
		} `json:"metadata"`
	}
	if json.Unmarshal(body, &tree) != nil || json.Unmarshal(body, &head) != nil {
		return Object{}, false
	}
	object := Object{Values: Values{}, seed: seed, managed: readManaged(head.Metadata.ManagedFields)}
	walk("", withoutBookkeeping(tree), func(path Path, leaf any) {
		if leaf != nil {
			object.Values[path] = hash(seed, leaf)
		}
	})
	return object, true
}

// Changed returns the leaves that differ between two versions, in no order.
func Changed(before, after Object) (changed []Path) {
	for path, value := range after.Values {
		if before.Values[path] != value {
			changed = append(changed, path)
		}
	}
	for path := range before.Values {
		if after.Values[path] == 0 {
			changed = append(changed, path)
		}
	}
	return changed
}

// withoutBookkeeping drops what identifies an object and what the server keeps.
func withoutBookkeeping(tree map[string]any) map[string]any {
	delete(tree, "apiVersion")
	delete(tree, "kind")
	if metadata, ok := tree["metadata"].(map[string]any); ok {
		for _, key := range []string{"name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
			delete(metadata, key)
		}
	}
	return tree
}

// hash takes a JSON scalar. It never returns 0.
func hash(seed maphash.Seed, leaf any) uint64 { return maphash.Comparable(seed, leaf) | 1 }

// walk visits the scalars and nulls of decoded JSON.
func walk(path Path, node any, visit func(Path, any)) {
	switch node := node.(type) {
	case map[string]any:
		for key, child := range node {
			walk(path.Key(key), child, visit)
		}
	case []any:
		for i, id := range itemIDs(path, node) {
			walk(path.item(id), node[i], visit)
		}
	default:
		visit(path, node)
	}
}

// itemIDs falls back on positions if two items look alike, as two mounts of one volume do.
func itemIDs(list Path, items []any) []string {
	ids := make([]string, len(items))
	for i, item := range items {
		ids[i] = itemID(list, i, item)
	}
	if len(ids) > 1 && sets.New(ids...).Len() < len(ids) {
		for i := range ids {
			ids[i] = strconv.Itoa(i)
		}
	}
	return ids
}

// itemID follows an item when others come and go, in the lists that writers
// commonly share: finalizers, conditions, containers and their like.
func itemID(list Path, index int, item any) string {
	switch item := item.(type) {
	case string:
		if list == finalizers {
			return item
		}
	case map[string]any:
		for _, key := range []string{"uid", "name", "type"} {
			if id, ok := item[key].(string); ok {
				return key + "=" + id
			}
		}
	}
	return strconv.Itoa(index)
}
