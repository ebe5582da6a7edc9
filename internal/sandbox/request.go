package sandbox

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"
)

// Request is one entry of the audit log.
type Request struct {
	// ID is the Audit-Id header of the reply.
	ID              string
	Verb, URI       string
	User, UserAgent string

	Group, Resource, Subresource string
	Namespace, Name              string

	// Code is the HTTP status of the reply.
	Code int
	// Body is the object or patch sent, and Response the reply (see
	// Options.AuditResponses). Neither is kept where it could hold a token.
	Body, Response      json.RawMessage
	Received, Completed time.Time
}

// Succeeded reports whether the server accepted the request.
func (r Request) Succeeded() bool { return r.Code < http.StatusMultipleChoices }

// IsWrite reports whether the request was anything but a get, list or watch.
func (r Request) IsWrite() bool { return r.Verb != "get" && r.Verb != "list" && r.Verb != "watch" }

// String gives the request on one line.
func (r Request) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s: %s %s %s -> %d %.400s", r.Received.Format("15:04:05.000"), r.User, r.Verb,
		path.Join(r.Resource, r.Subresource), path.Join(r.Namespace, r.Name), r.Code, r.Body))
}

// Filter selects requests. A field that is not set matches all of them.
type Filter struct {
	User string
	// UserAgent matches any part of the header.
	UserAgent string
	Verb      string
	// Resource is written as in RBAC: "tokens" leaves out "tokens/status".
	// "tokens/*" matches the resource and all its subresources.
	Resource        string
	Namespace, Name string
	// Since leaves out the requests received before it.
	Since time.Time
	// Succeeded leaves out the requests that the server refused.
	Succeeded bool
	// Where is any further condition.
	Where func(Request) bool
}

// Matches reports whether the filter selects a request.
func (f Filter) Matches(r Request) bool {
	is := func(want, got string) bool { return want == "" || want == got }
	return is(f.User, r.User) && is(f.Verb, r.Verb) && is(f.Namespace, r.Namespace) && is(f.Name, r.Name) &&
		(is(f.Resource, path.Join(r.Resource, r.Subresource)) || f.Resource == r.Resource+"/*") &&
		strings.Contains(r.UserAgent, f.UserAgent) &&
		!r.Received.Before(f.Since.Truncate(time.Microsecond)) && // The log has no finer times.
		(!f.Succeeded || r.Succeeded()) &&
		(f.Where == nil || f.Where(r))
}
