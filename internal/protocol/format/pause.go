package format

import (
	"encoding/json"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Pause says that an object is not to be reconciled. The object keeps its owner and
// its finalizer. It is paused for as long as it has the annotation [Keys.Pause], which
// its owner removes when the pause has run out.
type Pause struct {
	// Namespace is set for the pause of one. Such a pause is in a [PausesRecord].
	Namespace string    `json:"namespace,omitempty"`
	By        string    `json:"by,omitempty"`
	Reason    string    `json:"reason,omitempty"`
	Since     time.Time `json:"since,omitzero"`
	// Until is zero for a pause without end.
	Until time.Time `json:"until,omitzero"`
	// Quarantine is set if the object was paused because it crashes its owner.
	Quarantine Quarantine `json:"quarantine,omitzero"`
}

// A Quarantine holds only in one environment, so that the object can be borrowed and
// debugged. It ends when the object's content or the owner's version is another.
type Quarantine struct {
	Environment string `json:"environment"`
	Version     string `json:"version"`
	Content     string `json:"content"`
}

// ParsePause reads the first pause in the annotation, and reports whether it is a pause. Any text but
// nothing and "false" is one, so that "kubectl annotate" can pause too.
func ParsePause(text string) (_ Pause, paused bool) {
	if text = strings.TrimSpace(text); text == "" || strings.EqualFold(text, "false") {
		return Pause{}, false
	}
	return decodePause(text), true
}

// decodePause is apart so that only a paused object costs an allocation.
func decodePause(text string) (p Pause) {
	if json.Unmarshal([]byte(text), &p) != nil && !strings.EqualFold(text, "true") {
		return Pause{Reason: text}
	}
	return p
}

// String returns the value of the annotation.
func (p Pause) String() string {
	data, _ := json.Marshal(p) // Only a time beyond the year 9999 could fail.
	return string(data)
}

// PauseOf returns an object's pause, and whether that holds in an environment.
func (k *Keys) PauseOf(object metav1.Object, environment string) (Pause, bool) {
	p, paused := ParsePause(object.GetAnnotations()[k.Pause()])
	return p, paused && (p.Quarantine == Quarantine{} || p.Quarantine.Environment == environment)
}

// ContentOf is a hash of what people edit. The generation would not do: some kinds have
// none, and a Deployment's grows with every annotation, this one included.
func ContentOf(object metav1.Object, k *Keys) string {
	var fields map[string]json.RawMessage
	data, _ := json.Marshal(object) // It was decoded from the API server's reply.
	_ = json.Unmarshal(data, &fields)
	for _, name := range []string{"apiVersion", "kind", "metadata", "status"} {
		delete(fields, name)
	}
	hash := xxhash.New()
	encoder := json.NewEncoder(hash)
	_ = encoder.Encode(fields)
	for _, keys := range []map[string]string{object.GetLabels(), object.GetAnnotations()} {
		theirs := map[string]string{}
		maps.Copy(theirs, keys)
		maps.DeleteFunc(theirs, func(key, _ string) bool { return key == k.Route || strings.Contains(key, domain) })
		_ = encoder.Encode(theirs)
	}
	_ = encoder.Encode(object.GetDeletionTimestamp() != nil)
	return strconv.FormatUint(hash.Sum64(), 36)
}
