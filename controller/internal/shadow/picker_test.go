package shadow

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/spec"
)

func TestAKindThatGetsCopiesFollowsItsOriginalInAShadowToo(t *testing.T) {
	s := &Shadow{}
	add := func(object client.Object) *Picker {
		p, err := s.NewPicker(scheme.Scheme, spec.Hooks{}, spec.Options{Object: object})
		if err != nil {
			t.Fatal(err)
		}
		s.Add(p, "", 1)
		return p
	}
	add(&discoveryv1.EndpointSlice{})
	add(&corev1.Service{}).finished = true
	if busy, _, _ := s.progress(sets.New(schema.GroupKind{Kind: "Service"})); !busy {
		t.Error("the shadow does not wait for the EndpointSlices of a chosen Service")
	}
}
