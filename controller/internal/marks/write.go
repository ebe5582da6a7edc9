package marks

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/wire"
)

// maxTries is how often an update that has no resourceVersion is sent.
const maxTries = 5

// A write is one request of the author's that changes an object.
type write struct {
	transport
	request     *http.Request
	target      wire.Target
	contentType string
	body        []byte
	// marked says that the object may have marks. cached is then the cache's copy, or nil.
	marked bool
	cached metav1.Object
}

func (t transport) write(request *http.Request, target wire.Target) (*http.Response, error) {
	if request.Body == nil {
		return t.next.RoundTrip(request)
	}
	w := &write{transport: t, request: request, target: target, contentType: request.Header.Get("Content-Type")}
	if err := w.readBody(); err != nil {
		return nil, err
	}
	if request.Method != http.MethodPost {
		w.lookUpObject()
	}
	switch {
	case !w.marked && !bytes.Contains(w.body, t.prefix) && labelsFor(request) == nil:
		return w.send(w.body)
	case request.Method != http.MethodPatch:
		return w.replace()
	}
	guard := w.mergePatch
	if strings.HasPrefix(w.contentType, string(types.JSONPatchType)) {
		guard = w.jsonPatch
	}
	body, err := guard()
	if err != nil {
		return nil, err
	}
	return w.send(body)
}

func (w *write) readBody() (err error) {
	defer w.request.Body.Close()
	if w.body, err = io.ReadAll(w.request.Body); err != nil || !strings.HasSuffix(w.contentType, "cbor") {
		return err
	}
	var content map[string]any
	if err := cbor.Unmarshal(w.body, &content); err != nil {
		return err
	}
	if w.contentType = "application/json"; w.request.Method == http.MethodPatch {
		w.contentType = string(types.ApplyYAMLPatchType)
	}
	w.body, err = json.Marshal(content)
	return err
}

func (w *write) lookUpObject() {
	resource := resourceOf(w.target)
	if w.lookUp != nil {
		w.cached, w.marked = w.lookUp(resource, client.ObjectKey{Namespace: w.target.Namespace, Name: w.target.Name})
	}
	if !w.marked {
		_, w.marked = w.Guard.marked.Load(resource)
		w.marked = w.marked || resource == schema.GroupResource{Resource: "namespaces"} // They have routes and pauses.
	}
}

func (w *write) send(body []byte) (*http.Response, error) {
	request := w.request.WithContext(w.request.Context())
	if w.contentType != request.Header.Get("Content-Type") {
		request.Header = request.Header.Clone()
		request.Header.Set("Content-Type", w.contentType)
	}
	request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	request.Body, _ = request.GetBody()
	request.ContentLength = int64(len(body))
	return w.next.RoundTrip(request)
}

// replace sends a create or an update, with the marks of the version that it replaces.
// Those of any other version could undo a handover.
func (w *write) replace() (*http.Response, error) {
	for try := 1; ; try++ {
		var err error
		pinned := false
		body := editObject(w.body, func(written *metav1.ObjectMeta) {
			var stored *metav1.ObjectMeta
			if stored, err = w.marksAt(written.ResourceVersion); err != nil {
				return
			}
			if pinned = written.ResourceVersion == "" && stored.ResourceVersion != ""; pinned {
				written.ResourceVersion = stored.ResourceVersion
			}
			_, namesClaim := written.Annotations[w.keys.Claim]
			allowed := func(all map[string]string) map[string]string {
				all = maps.Clone(all)
				maps.DeleteFunc(all, func(key, _ string) bool { return w.protects(key, namesClaim) })
				return all
			}
			written.Labels = merged(merged(allowed(written.Labels), labelsFor(w.request)), stored.Labels)
			written.Annotations = merged(allowed(written.Annotations), stored.Annotations)
		})
		if err != nil {
			return nil, err
		}
		response, err := w.send(body)
		// The author asked for an update that cannot conflict, so a conflict is ours to deal with.
		if err != nil || !pinned || response.StatusCode != http.StatusConflict || try == maxTries {
			return response, err
		}
		_ = response.Body.Close()
	}
}

// marksAt returns the marks of a version of the object. If that is not known, it returns
// those of the current version. An update of any other is going to conflict.
func (w *write) marksAt(version string) (*metav1.ObjectMeta, error) {
	if !w.marked {
		return &metav1.ObjectMeta{}, nil
	}
	if w.cached != nil && w.cached.GetResourceVersion() == version {
		return w.of(w.cached), nil
	}
	if recalled := w.Recall(w.target, version); recalled != nil {
		return w.of(recalled), nil
	}
	live, err := w.read("application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")
	return w.of(metadataOf(live)), err
}

// A failedRead is a reply to [write.read] that says nothing of the object, such as 429. It
// becomes the write's own reply, so that client-go waits and tries again as it would for that.
type failedRead struct{ response *http.Response }

func (f failedRead) Error() string { return f.response.Status }

// read returns the object that is being written, with its marks. If the server will never show it, read
// returns nil: then the write gets its own refusal, or the object's owner puts back what it erases.
func (w *write) read(accept string) ([]byte, error) {
	request := w.request.Clone(w.request.Context())
	request.Method, request.Body, request.GetBody, request.ContentLength = http.MethodGet, nil, nil, 0
	request.URL.RawQuery, request.URL.RawPath = "", ""
	if w.target.Subresource != "" {
		request.URL.Path = strings.TrimSuffix(request.URL.Path, "/"+w.target.Subresource)
	}
	request.Header.Set("Accept", accept)
	request.Header.Del("Content-Type")
	response, err := w.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	switch response.StatusCode {
	case http.StatusOK:
		defer response.Body.Close()
		return io.ReadAll(response.Body)
	case http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed:
		return nil, response.Body.Close()
	default:
		return nil, failedRead{response}
	}
}

func metadataOf(object []byte) *metav1.ObjectMeta {
	var found metav1.ObjectMeta
	editObject(object, func(metadata *metav1.ObjectMeta) { found = *metadata })
	return &found
}
