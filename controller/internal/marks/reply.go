package marks

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/internal/wire"
)

// hideIn takes the marks off the object, the list or the events in a reply.
func (g *Guard) hideIn(response *http.Response, request *http.Request, target wire.Target) {
	hide := func(metadata *metav1.ObjectMeta) {
		if g.hasMark(metadata.Labels) || g.hasMark(metadata.Annotations) {
			g.marked.LoadOrStore(resourceOf(target), true)
			g.Hide(metadata)
		}
	}
	query := request.URL.Query()
	if watches, _ := strconv.ParseBool(query.Get("watch")); watches {
		response.Body = g.hideInWatch(response, hide)
		return
	}
	body := wire.Peek(response)
	switch {
	case !bytes.Contains(body, g.prefix):
		return
	case target.Name == "" && request.Method != http.MethodPost:
		body = editList(body, hide)
	default:
		body = editObject(body, func(metadata *metav1.ObjectMeta) {
			if target.Name != "" && !query.Has("dryRun") {
				g.recent.Add(objectOf(target), g.of(metadata))
			}
			hide(metadata)
		})
	}
	response.Body, response.ContentLength = wire.Body(body), int64(len(body))
	response.Header.Del("Content-Length")
}

// Recall returns the marks that were taken off a version of an object in one of the latest replies, or nil.
func (g *Guard) Recall(target wire.Target, version string) metav1.Object {
	if recent, ok := g.recent.Peek(objectOf(target)); ok && recent.ResourceVersion == version {
		return recent
	}
	return nil
}

func resourceOf(target wire.Target) schema.GroupResource {
	version, _ := schema.ParseGroupVersion(target.APIVersion) // It was joined from a group and a version.
	return version.WithResource(target.Resource).GroupResource()
}

func objectOf(target wire.Target) wire.Target {
	target.Subresource = ""
	return target
}

func (g *Guard) hideInWatch(response *http.Response, hide editor) io.ReadCloser {
	body := response.Body
	edit := func(object []byte) []byte {
		if !bytes.Contains(object, g.prefix) {
			return object
		}
		return editObject(object, hide)
	}
	if strings.Contains(response.Header.Get("Content-Type"), "protobuf") {
		return &events{Closer: body, next: func() ([]byte, error) {
			var size uint32
			if err := binary.Read(body, binary.BigEndian, &size); err != nil {
				return nil, err
			}
			event := make([]byte, size)
			if _, err := io.ReadFull(body, event); err != nil {
				return nil, err
			}
			// A WatchEvent's second field is a RawExtension, whose first has the object.
			event = editField(event, 2, func(raw []byte) []byte { return editField(raw, 1, edit) })
			return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...), nil
		}}
	}
	decoder := json.NewDecoder(body)
	return &events{Closer: body, next: func() ([]byte, error) {
		var event json.RawMessage
		if err := decoder.Decode(&event); err != nil {
			return nil, err
		}
		return append(editJSON(event, edit, "object"), '\n'), nil
	}}
}

// events is the body of a watch, which is edited one event at a time.
type events struct {
	io.Closer
	next   func() ([]byte, error)
	unread []byte
}

func (e *events) Read(buffer []byte) (n int, err error) {
	if len(e.unread) == 0 {
		if e.unread, err = e.next(); err != nil {
			return 0, err
		}
	}
	n = copy(buffer, e.unread)
	e.unread = e.unread[n:]
	return n, nil
}
