package readiness

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

type CommonStatus struct{ Conditions []*metav1.Condition }

// A widget has its status behind pointers, and its conditions in an embedded struct.
type widget struct {
	metav1.ObjectMeta
	Status *struct{ *CommonStatus }
}

func TestReadyIsFoundInEveryShapeOfStatus(t *testing.T) {
	pod := func(status corev1.ConditionStatus) *corev1.Pod {
		return &corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: "Initialized", Status: "True"}, {Type: "Ready", Status: status}}}}
	}
	loose := func(conditions any) *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{"conditions": conditions}}}
	}
	embedding := func(common *CommonStatus) *widget { return &widget{Status: &struct{ *CommonStatus }{common}} }
	for what, c := range map[string]struct {
		object metav1.Object
		want   bool
	}{
		"a ready Pod":              {pod("True"), true},
		"an unready Pod":           {pod("False"), false},
		"a Pod that cannot say":    {pod("Unknown"), false},
		"no status":                {&corev1.ConfigMap{}, false},
		"metadata alone":           {&metav1.PartialObjectMetadata{}, false},
		"a nil status":             {&widget{}, false},
		"a nil embedded status":    {embedding(nil), false},
		"embedded conditions":      {embedding(&CommonStatus{[]*metav1.Condition{nil, {Type: "Ready", Status: "True"}}}), true},
		"unstructured and ready":   {loose([]any{"odd", map[string]any{"type": []any{}}, map[string]any{"type": "Ready", "status": "True"}}), true},
		"unstructured and unready": {loose([]any{map[string]any{"type": "Ready", "status": "False"}}), false},
		"conditions in a map":      {loose(map[string]any{"Ready": "True"}), false},
	} {
		if got := Ready(c.object); got != c.want {
			t.Errorf("%s: got %t", what, got)
		}
	}
}
