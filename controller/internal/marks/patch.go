package marks

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/buger/jsonparser"
	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

// markFields are the fields of an object's metadata that have marks.
var markFields = []struct {
	name string
	of   func(metav1.Object) map[string]string
}{{"labels", metav1.Object.GetLabels}, {"annotations", metav1.Object.GetAnnotations}}

// mergePatch takes the protected keys out of a merge patch of either sort, or an apply.
// One that replaces a whole map instead gets a null for each key of that map but the marks.
func (w *write) mergePatch() ([]byte, error) {
	body, applies := w.body, strings.HasPrefix(w.contentType, string(types.ApplyYAMLPatchType))
	if applies && !bytes.HasPrefix(body, []byte("{")) {
		if converted, err := yaml.YAMLToJSON(body); err == nil {
			body = converted
		}
	}
	_, claim, _, _ := jsonparser.Get(body, "metadata", "annotations", w.keys.Claim)
	for _, field := range markFields {
		var added map[string]string
		if field.name == "labels" {
			added = labelsFor(w.request)
		}
		encoded, kind, _, _ := jsonparser.Get(body, "metadata", field.name)
		directive, _ := jsonparser.GetString(encoded, "$patch")
		replaces := w.marked && !applies && (kind == jsonparser.Null || directive != "")
		if !replaces && added == nil && !bytes.Contains(encoded, w.prefix) {
			continue
		}
		changes := map[string]*string{}
		if replaces {
			live, err := w.read("application/json")
			if err != nil {
				return nil, err
			} else if live == nil {
				continue
			}
			for key := range field.of(metadataOf(live)) {
				if !w.keys.IsMark(key) {
					changes[key] = nil
				}
			}
		}
		if kind == jsonparser.Object && json.Unmarshal(encoded, &changes) != nil {
			return w.body, nil // The server says what is wrong with it.
		}
		maps.DeleteFunc(changes, func(key string, _ *string) bool {
			return (replaces && key == "$patch") || w.protects(key, claim != jsonparser.NotExist)
		})
		for key, value := range added {
			changes[key] = &value
		}
		encoded, _ = json.Marshal(changes) // Strings always marshal.
		body = set(body, encoded, "metadata", field.name)
	}
	return body, nil
}

func (w *write) jsonPatch() ([]byte, error) {
	if !w.marked || !touchesWholeMap(w.body) {
		return w.body, nil
	}
	live, err := w.read("application/json")
	if err != nil || live == nil {
		return w.body, err
	}
	return w.around(w.body, live), nil
}

// touchesWholeMap reports whether a JSON patch reads or writes all labels or all annotations at once.
// Code that sees no annotation adds its first by adding the map, which would erase the marks.
func touchesWholeMap(encoded []byte) bool {
	patch, _ := jsonpatch.DecodePatch(encoded) // The server says what is wrong with it.
	return slices.ContainsFunc(patch, func(operation jsonpatch.Operation) bool {
		whole := func(path string, err error) bool {
			return err == nil && slices.Contains([]string{"", "/metadata", "/metadata/labels", "/metadata/annotations"}, path)
		}
		return whole(operation.Path()) || whole(operation.From())
	})
}

type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// around returns a JSON patch that takes an object's marks off, does what the author's patch
// does, and puts them back. So the author's operations meet the object that the author saw.
func (g *Guard) around(encoded, object []byte) []byte {
	marks, hidden := g.of(metadataOf(object)), editObject(object, func(m *metav1.ObjectMeta) { g.Hide(m) })
	patch, _ := jsonpatch.DecodePatch(encoded)
	patched, err := patch.Apply(hidden)
	if err != nil {
		patched = hidden // The server is about to fail in the same place.
	}
	var before, after []operation
	for _, field := range markFields {
		path, ours, theirs := "/metadata/"+field.name, field.of(marks), field.of(metadataOf(patched))
		if len(ours) == 0 {
			continue
		}
		if theirs == nil {
			after = append(after, operation{"add", path, json.RawMessage("{}")})
		}
		for _, key := range slices.Sorted(maps.Keys(ours)) {
			value, _ := json.Marshal(ours[key]) // Strings always marshal.
			pointer := path + "/" + strings.ReplaceAll(key, "/", "~1")
			before = append(before, operation{"test", pointer, value}, operation{Op: "remove", Path: pointer})
			if _, written := theirs[key]; !written || g.protects(key, false) {
				after = append(after, operation{"add", pointer, value})
			}
		}
		if field.of(metadataOf(hidden)) == nil {
			before = append(before, operation{"test", path, json.RawMessage("{}")}, operation{Op: "remove", Path: path})
		}
	}
	if before == nil {
		return encoded
	}
	elements := func(array []byte) []byte { return bytes.TrimSpace(array)[1 : len(bytes.TrimSpace(array))-1] }
	first, _ := json.Marshal(before)
	parts := [][]byte{elements(first), elements(encoded)}
	if last, _ := json.Marshal(after); after != nil {
		parts = append(parts, elements(last))
	}
	return slices.Concat([]byte("["), bytes.Join(parts, []byte(",")), []byte("]"))
}
