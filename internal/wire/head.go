package wire

import (
	"bytes"
	"iter"
	"net/http"
	"time"

	"github.com/buger/jsonparser"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A Head identifies the object in a body. What could not be read is empty.
type Head struct {
	Kind, Name, ResourceVersion string
	UID                         types.UID
	Terminating                 bool

	// managedFields in JSON, or else the whole ObjectMeta in protobuf. Few writes need them read.
	managedJSON, metaProtobuf []byte
}

// ReadHead reads no more of a JSON or protobuf body than it must: it runs for every write.
//
// Decoding only the metadata, as a PartialObjectMetadata, takes over ten times as long in either
// format, with 55 or 31 allocations in place of 3. BenchmarkReadHead measures that.
func ReadHead(body []byte) Head {
	if envelope, ok := bytes.CutPrefix(body, []byte(ProtobufMagic)); ok {
		return protobufHead(envelope)
	}
	// The errors are dropped, since the client reports a malformed body.
	var head Head
	if head.Kind, _ = jsonparser.GetString(body, "kind"); head.Kind == "Status" {
		return head
	}
	_ = jsonparser.ObjectEach(body, func(key, value []byte, form jsonparser.ValueType, _ int) error {
		switch string(key) {
		case "name":
			head.Name = text(value, form)
		case "uid":
			head.UID = types.UID(text(value, form))
		case "resourceVersion":
			head.ResourceVersion = text(value, form)
		case "deletionTimestamp":
			head.Terminating = text(value, form) != ""
		case "managedFields":
			head.managedJSON = value
		}
		return nil
	}, "metadata")
	return head
}

// text returns the content of a JSON string, and "" for any other value.
func text(value []byte, form jsonparser.ValueType) (content string) {
	if form == jsonparser.String {
		content, _ = jsonparser.ParseString(value)
	}
	return content
}

// The numbers of protobuf fields in ObjectMeta, and in its ManagedFieldsEntry.
const (
	metaName, metaUID, metaVersion, metaDeletion, metaManaged = 1, 5, 6, 9, 17
	entryManager, entryTime                                   = 1, 4
)

// protobufHead relies on every kind having its ObjectMeta as field 1.
func protobufHead(envelope []byte) Head {
	kind := string(field(field(envelope, 1), 2))
	if kind == "Status" {
		return Head{Kind: kind}
	}
	meta := field(field(envelope, 2), 1)
	return Head{
		Kind: kind, Name: string(field(meta, metaName)), UID: types.UID(field(meta, metaUID)),
		ResourceVersion: string(field(meta, metaVersion)), Terminating: field(meta, metaDeletion) != nil, metaProtobuf: meta,
	}
}

// stamps yields each field manager, and when it last changed a field.
func (h Head) stamps() iter.Seq2[string, time.Time] {
	return func(yield func(string, time.Time) bool) {
		for entry := range repeated(h.metaProtobuf, metaManaged) {
			var at metav1.Time
			if at.Unmarshal(field(entry, entryTime)) == nil && !yield(string(field(entry, entryManager)), at.Time) {
				return
			}
		}
		more := true
		_, _ = jsonparser.ArrayEach(h.managedJSON, func(entry []byte, _ jsonparser.ValueType, _ int, _ error) {
			manager, _ := jsonparser.GetString(entry, "manager")
			stamp, _ := jsonparser.GetString(entry, "time")
			if at, err := time.Parse(time.RFC3339, stamp); err == nil && more {
				more = yield(manager, at)
			}
		})
	}
}

// IdleSince reports whether the server's own records say that manager has set no
// field of the object during a request that took so long. Both times are the server's.
func (h Head) IdleSince(manager string, reply http.Header, took time.Duration) bool {
	answered, err := http.ParseTime(reply.Get("Date"))
	if err != nil {
		return false
	}
	// Both are cut to whole seconds, and a proxy may have set Date by another clock.
	sent := answered.Add(-took - 2*time.Second)
	recorded := false
	for who, at := range h.stamps() {
		if who == manager && !at.Before(sent) {
			return false
		}
		recorded = true
	}
	return recorded
}
