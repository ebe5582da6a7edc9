package wire

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

// BenchmarkReadHead compares the scanner with the decoders that could take its place, on an object of 2 kB.
func BenchmarkReadHead(b *testing.B) {
	entry := metav1.ManagedFieldsEntry{Manager: "op", Time: new(metav1.Now()), FieldsV1: metav1.NewFieldsV1(`{"f:data":{".":{},"f:text":{}},"f:metadata":{"f:labels":{".":{},"f:app":{}}}}`)}
	object := &corev1.ConfigMap{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{
			Name: "ci", UID: "u1", ResourceVersion: "7", ManagedFields: []metav1.ManagedFieldsEntry{entry, entry, entry},
			Labels: map[string]string{"app": "a", "holder": "prod", "partition": "17"}, Annotations: map[string]string{"claim": "prod/0123456789abcdef"},
		},
		Data: map[string]string{"text": strings.Repeat("x", 1200)},
	}
	text, _ := json.Marshal(object)
	binary, _ := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), object)
	run := func(name string, read func() string) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if got := read(); got != "ci" {
					b.Fatalf("read the name %q", got)
				}
			}
		})
	}
	run("json/scanned", func() string { return ReadHead(text).Name })
	run("json/decoded", func() string {
		var partial metav1.PartialObjectMetadata
		_ = json.Unmarshal(text, &partial)
		return partial.Name
	})
	run("protobuf/scanned", func() string { return ReadHead(binary).Name })
	run("protobuf/decoded", func() string {
		var envelope runtime.Unknown
		var partial metav1.PartialObjectMetadata
		_ = envelope.Unmarshal(binary[len(ProtobufMagic):])
		_ = partial.Unmarshal(envelope.Raw)
		return partial.Name
	})
}
