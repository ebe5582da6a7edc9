// Package timeline turns the versions of objects into what "envshard watch"
// prints. It does no I/O. It names fields, and never hands on their values.
//
// Its JSON is the output of -o json: fields may be added, and never renamed or removed.
package timeline

import (
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Type is what an entry tells.
type Type string

// The types of entry.
const (
	// Found is what a field manager had set before the object was first seen.
	Found   Type = "Found"
	Created Type = "Created"
	Changed Type = "Changed"
	Deleted Type = "Deleted"
	Event   Type = "Event"
	Owner   Type = "Owner"
	Route   Type = "Route"
	Paused  Type = "Paused"
	Resumed Type = "Resumed"
)

// An Entry is one line of a timeline.
type Entry struct {
	Time   time.Time        `json:"time"`
	Type   Type             `json:"type"`
	Object report.Reference `json:"object"`
	// Writer is nil if nothing says who wrote, or if no write is the cause.
	Writer *Writer `json:"writer"`
	Fields []Field `json:"fields,omitempty"`
	// AfterGap says that the watch was down, so the entry may sum up several writes.
	AfterGap bool `json:"afterGap,omitempty"`

	Event *EventHead    `json:"event,omitempty"`
	Route *report.Route `json:"route,omitempty"`
	// Owner is nil, in an entry of that type, if nobody works on the object.
	Owner *report.Owner `json:"owner,omitempty"`
	// Operator is the one that a pause is for.
	Operator string        `json:"operator,omitempty"`
	Pause    *format.Pause `json:"pause,omitempty"`
	// Message is an Event's, or why there is no owner.
	Message string `json:"message,omitempty"`
}

// A Writer is a field manager: the name that a client gives itself.
type Writer struct {
	Manager     string `json:"manager"`
	Subresource string `json:"subresource,omitempty"`
	// Inferred says that managedFields has no record of this write, only that
	// the manager is now the sole owner of the fields.
	Inferred bool `json:"inferred"`
}

// A Field is one that was set or removed.
type Field struct {
	Path    string `json:"path"`
	Removed bool   `json:"removed,omitempty"`
	// BackAndForth says that it has returned to a value that it had a few changes ago.
	BackAndForth bool `json:"backAndForth,omitempty"`
}

// An EventHead is a Kubernetes Event but for its message.
type EventHead struct {
	Type   string `json:"type"`
	Reason string `json:"reason"`
	Count  int32  `json:"count"`
}
