package fields

import (
	"encoding/json"
	"slices"
	"strings"
)

type managedEntry struct {
	Manager string   `json:"manager"`
	Fields  fieldSet `json:"fieldsV1"`
}

// A fieldSet has keys such as f:spec, k:{"name":"app"} and v:"example.com/finalizer".
type fieldSet map[string]fieldSet

// Manager returns the field manager that set the field, or "". It returns self
// only if no other has it. The server keeps no record of who removed a field.
func (o Object) Manager(path Path, self string) string {
	if o.Values[path] == 0 {
		return ""
	}
	var owner string
	for _, spelling := range path.spellings() {
		for _, manager := range o.owners(spelling.steps()) {
			if manager != self {
				return manager
			}
			owner = manager
		}
	}
	return owner
}

// owners follows every manager's set down a path together. A set that ends early
// may own an atomic map or list and all in it, or merely the map itself, as that
// of an object's creator does once others have taken its keys. It is the latter
// if any set goes deeper.
func (o Object) owners(steps []string) []string {
	level := o.managed
	for depth, step := range steps {
		var below []managedEntry
		atomic := depth > 0
		for _, entry := range level {
			atomic = atomic && len(entry.Fields) == 0
			for member, set := range entry.Fields {
				if isStep(member, step) {
					below = append(below, managedEntry{entry.Manager, set})
				}
			}
		}
		if atomic {
			break
		}
		level = below
	}
	managers := make([]string, len(level))
	for i, entry := range level {
		managers[i] = entry.Manager
	}
	return managers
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
