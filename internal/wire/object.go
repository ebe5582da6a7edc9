package wire

import (
	"bytes"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// ProtobufMagic opens every protobuf body. A runtime.Unknown follows it.
const ProtobufMagic = "k8s\x00"

// JSON returns a body as JSON, or nil if it is protobuf of a kind that client-go does not know.
func JSON(body []byte) []byte {
	envelope, ok := bytes.CutPrefix(body, []byte(ProtobufMagic))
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
