package wire

import (
	"encoding/json"
	"maps"
	"testing"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

func FuzzReadHeadAgreesWithTheEncoders(f *testing.F) {
	for _, seed := range []string{"ci", "", `\`, `\"`, `"},"name":"other`, "]:,{<\u2028>"} {
		f.Add(seed)
	}
	f.Add(`{"metadata":{"managedFields":[{"time":"\`)
	f.Fuzz(func(t *testing.T, name string) {
		// No body may make it panic.
		for _, body := range []string{name, ProtobufMagic + name} {
			_ = maps.Collect(ReadHead([]byte(body)).stamps())
		}
		if !utf8.ValidString(name) {
			return
		}
		at := metav1.NewTime(time.Unix(1e9, 0))
		object := &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: metav1.ObjectMeta{
			Name: name, UID: "u1", ResourceVersion: "7", DeletionTimestamp: &at,
			Annotations:     map[string]string{"name": "decoy", name: name},
			OwnerReferences: []metav1.OwnerReference{{Kind: "Decoy", Name: "decoy", UID: "u2"}},
			ManagedFields:   []metav1.ManagedFieldsEntry{{Manager: "first" + name, Time: &at}, {Manager: "second", Time: &at}},
		}}
		compact, _ := json.Marshal(object)
		indented, _ := json.MarshalIndent(object, " ", "\t")
		binary, _ := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), object)
		for _, body := range [][]byte{compact, indented, binary} {
			head := ReadHead(body)
			stamps := maps.Collect(head.stamps())
			if head.Kind != "ConfigMap" || head.Name != name || head.UID != "u1" || head.ResourceVersion != "7" || !head.Terminating ||
				len(stamps) != 2 || !stamps["first"+name].Equal(at.Time) {
				t.Errorf("got %+v and %v from %q", head, stamps, body)
			}
		}
	})
}
