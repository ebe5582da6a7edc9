package fields

import (
	"encoding/json"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

// A Patch is what a patch asks for, without its values.
type Patch struct {
	// Values has the leaves that it sets, and 0 for what it removes.
	Values Values
	// replaced has the lists and maps that it may change beyond those leaves.
	replaced []Path
	// Removes is whether it may take a field away.
	Removes bool
	// ResourceVersion is its optimistic lock, if it has one.
	ResourceVersion string
}

// ReadPatch reads a patch of any type. One that it cannot read touches nothing.
func ReadPatch(seed maphash.Seed, patchType types.PatchType, body []byte) Patch {
	patch := Patch{Values: Values{}}
	if patchType == types.JSONPatchType {
		patch.readOperations(seed, body)
		return patch
	}
	var tree map[string]any
	if json.Unmarshal(body, &tree) != nil && (patchType != types.ApplyYAMLPatchType || yaml.Unmarshal(body, &tree) != nil) {
		return Patch{Removes: true}
	}
	if metadata, ok := tree["metadata"].(map[string]any); ok {
		patch.ResourceVersion, _ = metadata["resourceVersion"].(string)
	}
	walk("", withoutBookkeeping(tree), func(path Path, leaf any) {
		// A directive of a strategic merge patch: $patch, $setElementOrder/containers.
		if parent, directive, ok := strings.Cut(string(path), stepMark+keyMark+"$"); ok && patchType == types.StrategicMergePatchType {
			if list, ok := strings.CutPrefix(directive, "deleteFromPrimitiveList/"); ok {
				patch.replace(Path(parent).Key(list).list())
			} else if !strings.HasPrefix(directive, "setElementOrder/") {
				patch.replace(Path(parent))
			}
			return
		}
		patch.set(seed, path, leaf)
		if list := path.list(); list != path && patchType == types.MergePatchType {
			patch.replace(list)
		}
	})
	if patchType != types.ApplyYAMLPatchType {
		patch.findEmptyLists("", tree)
	}
	return patch
}

// findEmptyLists finds the lists that a patch empties, which have no leaf to show for it.
func (p *Patch) findEmptyLists(path Path, tree map[string]any) {
	for key, child := range tree {
		switch child := child.(type) {
		case map[string]any:
			p.findEmptyLists(path.Key(key), child)
		case []any:
			if len(child) == 0 {
				p.set(maphash.Seed{}, path.Key(key), nil)
			}
		}
	}
}

func (p *Patch) readOperations(seed maphash.Seed, body []byte) {
	var operations []struct {
		Op, Path, From string
		Value          any
	}
	if json.Unmarshal(body, &operations) != nil {
		p.Removes = true
		return
	}
	// A finalizer is removed by index. The test before that says which one it is.
	tested := map[string]any{}
	for _, op := range operations {
		path, inList := parsePointer(op.Path)
		added, adds := op.Value.(string)
		removed, known := tested[op.Path].(string)
		switch {
		case op.Path == "/metadata/resourceVersion":
			p.ResourceVersion = added
		case op.Op == "test":
			tested[op.Path] = op.Value
		case path == finalizers && inList && op.Op == "add" && adds:
			p.set(seed, path.item(added), added)
		case path == finalizers && inList && op.Op == "remove" && known:
			p.set(seed, path.item(removed), nil)
		case op.Op == "move":
			from, _ := parsePointer(op.From)
			p.replace(from)
			p.replace(path)
		case inList:
			// Indexes do not name items, so the whole list stands for this value.
			text, _ := json.Marshal([]any{op.Path, op.Value})
			p.set(seed, path.item(op.Path), string(text))
			p.replace(path)
		default:
			walk(path, op.Value, func(path Path, leaf any) { p.set(seed, path, leaf) })
			switch op.Value.(type) {
			case map[string]any, []any:
				p.replace(path)
			}
		}
	}
}

// parsePointer reads a JSON pointer up to its first list index.
func parsePointer(pointer string) (path Path, inList bool) {
	for _, token := range strings.Split(pointer, "/")[1:] {
		if _, err := strconv.ParseUint(token, 10, 16); err == nil || token == "-" {
			return path, true
		}
		path = path.Key(strings.ReplaceAll(strings.ReplaceAll(token, "~1", "/"), "~0", "~"))
	}
	return path, false
}

func (p *Patch) set(seed maphash.Seed, path Path, leaf any) {
	if leaf == nil {
		p.Values[path] = 0
		p.replace(path)
		return
	}
	p.Values[path] = hash(seed, leaf)
}

func (p *Patch) replace(path Path) {
	p.Removes = true
	if !slices.Contains(p.replaced, path) {
		p.replaced = append(p.replaced, path)
	}
}

// Touches reports whether the patch can change the field.
func (p Patch) Touches(path Path) bool {
	sets := slices.ContainsFunc(path.spellings(), func(spelling Path) bool {
		_, ok := p.Values[spelling]
		return ok
	})
	return sets || slices.ContainsFunc(p.replaced, func(parent Path) bool { return parent.Covers(path) })
}

// Paths lists what the patch touches, as [Names] does.
func (p Patch) Paths(limit int) []string {
	return Names(append(slices.Collect(maps.Keys(p.Values)), p.replaced...), limit)
}
