// Package wire reads Kubernetes requests and replies as they cross an HTTP transport.
package wire

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A Target is what a request's path addresses.
type Target struct {
	APIVersion, Resource, Subresource string
	Namespace, Name                   string
}

// FullResource spells the resource as RBAC does: "tokens/status".
func (t Target) FullResource() string {
	if t.Subresource == "" {
		return t.Resource
	}
	return t.Resource + "/" + t.Subresource
}

// Streams reports whether the request opens a tunnel, whose bodies must be left alone.
func (t Target) Streams() bool {
	return slices.Contains([]string{"exec", "attach", "portforward", "proxy"}, t.Subresource)
}

// A Write is a request that changes something.
type Write struct {
	Target
	Method       string
	Verb         string // create, update, patch, apply, delete or deletecollection
	ContentType  string
	FieldManager string
	DryRun       bool
	Body         []byte // nil if it cannot be read twice
}

// ReadWrite describes req, without consuming it, if it is a write to a resource.
func ReadWrite(req *http.Request) (Write, bool) {
	w := Write{Method: req.Method}
	switch req.Method {
	case http.MethodPost:
		w.Verb = "create"
	case http.MethodPut:
		w.Verb = "update"
	case http.MethodPatch:
		w.Verb = "patch"
	case http.MethodDelete:
		w.Verb = "delete"
	default:
		return w, false
	}
	var ok bool
	if w.Target, ok = ParsePath(req.URL.Path); !ok {
		return w, false
	}
	w.ContentType, _, _ = strings.Cut(req.Header.Get("Content-Type"), ";")
	switch {
	case w.ContentType == string(types.ApplyYAMLPatchType), w.ContentType == string(types.ApplyCBORPatchType):
		w.Verb = "apply"
	case w.Verb == "delete" && w.Name == "":
		w.Verb = "deletecollection"
	}
	if req.URL.RawQuery != "" {
		query := req.URL.Query()
		w.FieldManager, w.DryRun = query.Get("fieldManager"), query.Has("dryRun")
	}
	if w.FieldManager == "" {
		// The server does the same.
		w.FieldManager, _, _ = strings.Cut(req.UserAgent(), "/")
	}
	if req.GetBody != nil && !w.Streams() {
		if body, err := req.GetBody(); err == nil {
			w.Body, _ = readAll(body, req.ContentLength) // The real read reports any error.
		}
	}
	// The server ignores the query of a delete that has a body.
	if req.Method == http.MethodDelete && len(w.Body) > 0 {
		var options metav1.DeleteOptions
		w.DryRun = bytes.Contains(w.Body, []byte(metav1.DryRunAll)) && json.Unmarshal(JSON(w.Body), &options) == nil && len(options.DryRun) > 0
	}
	return w, true
}

// ParsePath reports whether a path addresses a resource. It allows for a prefix, since a proxy may serve the API below a path of its own.
func ParsePath(path string) (Target, bool) {
	var t Target
	parts := strings.Split(strings.Trim(path, "/"), "/")
	for t.APIVersion == "" {
		switch {
		case len(parts) < 3:
			return t, false
		case parts[0] == "api" && parts[1] == "v1":
			t.APIVersion, parts = "v1", parts[2:]
		case parts[0] == "apis" && len(parts) > 3:
			t.APIVersion, parts = parts[1]+"/"+parts[2], parts[3:]
		default:
			parts = parts[1:]
		}
	}
	// namespaces/NAME/status and namespaces/NAME/finalize address the Namespace itself.
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		t.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	t.Resource, t.Name, t.Subresource = parts[0], parts[1], parts[2]
	return t, true
}

// Peek returns the reply's body, and leaves the reply as the client would have
// found it, with the error that cut the body short, if one did.
func Peek(resp *http.Response) []byte {
	if resp.Body == nil {
		return nil
	}
	if peeked, ok := resp.Body.(*heldBody); ok && peeked.Len() == len(peeked.content) {
		return peeked.content
	}
	body, err := readAll(resp.Body, resp.ContentLength)
	if err != nil {
		resp.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body), failing{err}))
		return nil
	}
	resp.Body = Body(body)
	return body
}

// Body returns a body that [Peek] need not read.
func Body(content []byte) io.ReadCloser { return &heldBody{*bytes.NewReader(content), content} }

type heldBody struct {
	bytes.Reader
	content []byte
}

func (*heldBody) Close() error { return nil }

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

func readAll(body io.ReadCloser, length int64) ([]byte, error) {
	defer func() { _ = body.Close() }()
	if length < 0 || length > 1<<20 {
		length = 4096
	}
	buffer := bytes.NewBuffer(make([]byte, 0, length+bytes.MinRead))
	_, err := buffer.ReadFrom(body)
	return buffer.Bytes(), err
}
