package marks

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// BenchmarkEditObject compares an edit in place with one that decodes and encodes a small Pod.
// It is in JSON, because protobuf cannot be decoded without the kind's Go type.
func BenchmarkEditObject(b *testing.B) {
	container := corev1.Container{Name: "main", Image: "example.com/main"}
	for range 20 {
		container.Env = append(container.Env, corev1.EnvVar{Name: "SETTING", Value: strings.Repeat("x", 26)})
	}
	body := must(json.Marshal(&corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: marked().ObjectMeta,
		Spec: corev1.PodSpec{Containers: []corev1.Container{container, container}},
	}))
	guard := New(&keys, nil)
	run := func(name string, edit func() []byte) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if bytes.Contains(edit(), []byte(keys.Claim)) {
					b.Fatal("the claim is still there")
				}
			}
		})
	}
	run("in place", func() []byte {
		return editObject(body, func(metadata *metav1.ObjectMeta) { guard.Hide(metadata) })
	})
	run("decoded", func() []byte {
		var object unstructured.Unstructured
		_ = object.UnmarshalJSON(body)
		guard.Hide(&object)
		return must(object.MarshalJSON())
	})
}
