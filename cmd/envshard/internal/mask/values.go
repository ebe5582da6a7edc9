// Package mask keeps the values of Secrets out of what the CLI prints. An
// operator may copy a value into another object, and an error may quote one, so
// it is not enough to hide a Secret's own fields.
package mask

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Values collects the values of Secrets. The zero value works, and is safe for concurrent use.
type Values struct {
	mu    sync.Mutex
	known sets.Set[string]
}

// A document is a Secret, a list of them, a watch event or a merge patch.
type document struct {
	Metadata         struct{ Annotations map[string]string }
	Data, StringData map[string]string
	Items            []document
	Object           *document
}

// Learn notes the values in any JSON that is sent to or comes from the resource "secrets".
func (v *Values) Learn(data []byte) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.known == nil {
		v.known = sets.Set[string]{}
	}
	v.learn(data)
}

// learn ignores errors: the decoder skips what has another shape, and fills in the rest.
func (v *Values) learn(data []byte) {
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) {
		var d document
		_ = json.Unmarshal(data, &d)
		v.add(d)
		return
	}
	var jsonPatch []struct {
		Path  string
		Value json.RawMessage
	}
	_ = json.Unmarshal(data, &jsonPatch)
	for _, operation := range jsonPatch {
		// Put the value where its path says, as a merge patch would have it.
		value, steps := operation.Value, strings.Split(operation.Path, "/")[1:]
		for _, step := range slices.Backward(steps) {
			value, _ = json.Marshal(map[string]json.RawMessage{step: value})
		}
		v.learn(value)
	}
}

func (v *Values) add(d document) {
	for _, encoded := range d.Data {
		if value, err := base64.StdEncoding.DecodeString(encoded); err == nil {
			v.known.Insert(string(value))
		} else {
			v.known.Insert(encoded) // The server will refuse it, and may quote it.
		}
	}
	for _, value := range d.StringData {
		v.known.Insert(value)
	}
	// kubectl and others keep the Secret as they last applied it in an annotation.
	for _, value := range d.Metadata.Annotations {
		if strings.Contains(value, `"data"`) || strings.Contains(value, `"stringData"`) {
			v.known.Insert(value)
			v.learn([]byte(value))
		}
	}
	for _, item := range d.Items {
		v.add(item)
	}
	if d.Object != nil {
		v.add(*d.Object)
	}
}
