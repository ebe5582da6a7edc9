package unwell

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
)

const (
	// EventLabel is on the Event of each [Notice]. Its value is the operator's name.
	EventLabel = "envshard.dev/health"
	// EventAnnotation has the notice as JSON.
	EventAnnotation = "envshard.dev/notice"
)

// A Notice is what an instance last wrote of one object. An Event outlasts its cause, so
// a notice counts only while some [Report] has the object.
type Notice struct {
	Object
	Environment string `json:"environment"`
	Instance    string `json:"instance"`
	Error       string `json:"error,omitempty"`
}

// NoticeIn returns the notice of an Event, and whether it has one that can be believed.
// Whoever may write Events in one namespace must not speak for the objects of another.
func NoticeIn(event *corev1.Event, leaseNamespace string) (n Notice, ok bool) {
	err := json.Unmarshal([]byte(event.Annotations[EventAnnotation]), &n)
	return n, err == nil && n.Reason.Rank() >= 0 && (event.Namespace == n.Namespace || event.Namespace == leaseNamespace)
}
