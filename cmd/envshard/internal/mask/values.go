// Package mask keeps the values of Secrets out of what the CLI prints. An
// operator may copy a value into another object, and an error may quote one, so
// it is not enough to hide a Secret's own fields.
package mask

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"regexp"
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

var (
	// describingKey matches a key such as "username", "POSTGRES_DB" or "dbHost".
	describingKey = regexp.MustCompile(`(?i)((user|db|database|host)[-_.]?name|host|namespace|(^|[-_.])(user|database|region)|_db)$`)
	// plainName matches words such as "postgres" or "db-1.billing.svc", and no generated token.
	plainName = regexp.MustCompile(`^[a-z]{1,20}\d{0,3}([-_.][a-z]{0,20}\d{0,3}){0,7}\s*$`)
)

// note leaves out a plain name under a key that says what a credential is for. Such a word is in many
// objects for reasons of its own, and is no secret. If it is also a password, that key brings it in.
func (v *Values) note(key, value string) {
	if !describingKey.MatchString(key) || !plainName.MatchString(value) {
		v.known.Insert(value)
	}
}

func (v *Values) add(d document) {
	for key, encoded := range d.Data {
		if value, err := base64.StdEncoding.DecodeString(encoded); err == nil {
			v.note(key, string(value))
		} else {
			v.known.Insert(encoded) // The server will refuse it, and may quote it.
		}
	}
	for key, value := range d.StringData {
		v.note(key, value)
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
