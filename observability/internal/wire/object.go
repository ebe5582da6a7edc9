package wire

import (
	"bytes"
	"encoding/json"
	"net/http"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
)

// protobufMagic opens every protobuf body. A runtime.Unknown follows it.
const protobufMagic = "k8s\x00"

// A Head identifies the object in a body. What could not be read is empty.
type Head struct {
	Kind, Name, ResourceVersion string
	UID                         types.UID
	Terminating                 bool
	// Written says when each field manager last changed a field.
	Written []Stamp
}

// A Stamp is an entry of managedFields, without the fields.
type Stamp struct {
	Manager string      `json:"manager"`
	Time    metav1.Time `json:"time"`
}

// ReadHead reads no more of a JSON or protobuf body than it must: it runs for every write.
func ReadHead(body []byte) Head {
	if envelope, ok := bytes.CutPrefix(body, []byte(protobufMagic)); ok {
		return protobufHead(envelope)
	}
	var object struct {
		Kind     string `json:"kind"`
		Metadata struct {
			Name              string    `json:"name"`
			UID               types.UID `json:"uid"`
			ResourceVersion   string    `json:"resourceVersion"`
			DeletionTimestamp string    `json:"deletionTimestamp"`
			ManagedFields     []Stamp   `json:"managedFields"`
		} `json:"metadata"`
	}
	if json.Unmarshal(body, &object) != nil {
		return Head{}
	}
	if object.Kind == "Status" {
		return Head{Kind: object.Kind}
	}
	m := object.Metadata
	return Head{
		Kind: object.Kind, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion,
		Terminating: m.DeletionTimestamp != "", Written: m.ManagedFields,
	}
}

// protobufHead relies on every kind having its ObjectMeta as field 1.
func protobufHead(envelope []byte) Head {
	head := Head{Kind: string(field(field(envelope, 1), 2))}
	if head.Kind == "Status" {
		return head
	}
	var m metav1.ObjectMeta
	if m.Unmarshal(field(field(envelope, 2), 1)) != nil {
		return head
	}
	head.Name, head.UID, head.ResourceVersion = m.Name, m.UID, m.ResourceVersion
	head.Terminating = m.DeletionTimestamp != nil
	for _, entry := range m.ManagedFields {
		if entry.Time != nil {
			head.Written = append(head.Written, Stamp{entry.Manager, *entry.Time})
		}
	}
	return head
}

// field returns a message's first length-delimited field of that number.
func field(message []byte, number protowire.Number) []byte {
	for len(message) > 0 {
		n, kind, tag := protowire.ConsumeTag(message)
		if tag < 0 {
			return nil
		}
		if n == number && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message[tag:])
			return value
		}
		size := protowire.ConsumeFieldValue(n, kind, message[tag:])
		if size < 0 {
			return nil
		}
		message = message[tag+size:]
	}
	return nil
}

// IdleSince reports whether the server's own records say that manager has set no
// field of the object during a request that took so long. Both times are the server's.
func (h Head) IdleSince(manager string, reply http.Header, took time.Duration) bool {
	answered, err := http.ParseTime(reply.Get("Date"))
	if err != nil || len(h.Written) == 0 {
		return false
	}
	// Both are cut to whole seconds, and a proxy may have set Date by another clock.
	sent := answered.Add(-took - 2*time.Second)
	for _, stamp := range h.Written {
		if stamp.Manager == manager && !stamp.Time.Time.Before(sent) {
			return false
		}
	}
	return true
}

// JSON returns a body as JSON, or nil if it is protobuf of a kind that client-go does not know.
func JSON(body []byte) []byte {
	envelope, ok := bytes.CutPrefix(body, []byte(protobufMagic))
	if !ok {
		return body
	}
	var object runtime.Object
	var err error
	if string(field(field(envelope, 1), 2)) == "PartialObjectMetadata" {
		partial := &metav1.PartialObjectMetadata{}
		object, err = partial, partial.Unmarshal(field(envelope, 2))
	} else {
		object, _, err = scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	}
	if err != nil {
		return nil
	}
	text, _ := json.Marshal(object) // nil on an error
	return text
}

// ReadStatus reads the reply to a failed request or to a deletion.
func ReadStatus(body []byte) metav1.Status {
	var status metav1.Status
	if json.Unmarshal(JSON(body), &status) != nil {
		return metav1.Status{}
	}
	return status
}
