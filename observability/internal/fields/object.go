package fields

import (
	"encoding/json"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
)

// Values holds a hash for each leaf. A field that is absent reads as 0.
type Values map[Path]uint64

// An Object is one version of an object, without its values.
type Object struct {
	Values  Values
	managed []managedEntry
}

type managedEntry struct {
	Manager string   `json:"manager"`
	Fields  fieldSet `json:"fieldsV1"`
}

// A fieldSet has keys such as f:spec, k:{"name":"app"} and v:"example.com/finalizer".
type fieldSet map[string]fieldSet

// ReadObject reads an object in JSON.
func ReadObject(seed maphash.Seed, body []byte) (Object, bool) {
	var tree map[string]any
	var head struct {
		Metadata struct {
			ManagedFields []managedEntry `json:"managedFields"`
		} `json:"metadata"`
	}
	if json.Unmarshal(body, &tree) != nil || json.Unmarshal(body, &head) != nil {
		return Object{}, false
	}
	object := Object{Values: Values{}, managed: head.Metadata.ManagedFields}
	walk("", withoutBookkeeping(tree), func(path Path, leaf any) {
		if leaf != nil {
			object.Values[path] = hash(seed, leaf)
		}
	})
	return object, true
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
		for i, child := range node {
			walk(path.item(itemID(path, i, child)), child, visit)
		}
	default:
		visit(path, node)
	}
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

// Manager returns the field manager that set the field, or "".
// The server keeps no record of who removed one.
func (o Object) Manager(path Path) string {
	if o.Values[path] == 0 {
		return ""
	}
	steps := path.steps()
	for _, entry := range o.managed {
		if len(entry.Fields) > 0 && entry.Fields.has(steps) {
			return entry.Manager
		}
	}
	return ""
}

func (s fieldSet) has(steps []string) bool {
	// A set that ends early owns an atomic map or list, and all in it.
	if len(steps) == 0 || len(s) == 0 {
		return true
	}
	for member, below := range s {
		if isStep(member, steps[0]) && below.has(steps[1:]) {
			return true
		}
	}
	return false
}

func isStep(member, step string) bool {
	form, rest, _ := strings.Cut(member, ":")
	if step[:1] == keyMark {
		return form == "f" && rest == step[1:]
	}
	var item any
	if !slices.Contains([]string{"k", "v"}, form) || json.Unmarshal([]byte(rest), &item) != nil {
		return false
	}
	// A list that the server keys by something else, such as a port, has no
	// item that matches by name: any of its items will do.
	id := itemID(finalizers, -1, item)
	return id == step[1:] || id == "-1"
}
