package format

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAPauseIsReadAsPeopleTypeIt(t *testing.T) {
	for text, want := range map[string]*Pause{
		"": nil, " False\n": nil,
		"true": {}, " TRUE ": {}, "db migration": {Reason: "db migration"}, `{"by":`: {Reason: `{"by":`}, "7": {Reason: "7"},
		`{"by":"jane","reason":"x","later":1}`: {By: "jane", Reason: "x"},
	} {
		if got, paused := ParsePause(text); paused != (want != nil) || (paused && got != *want) {
			t.Errorf("%q gives %+v, paused: %v", text, got, paused)
		}
	}
}

func TestOnlyAnEditChangesTheContentOfAQuarantinedObject(t *testing.T) {
	keys := DefaultKeys("op")
	content := func(change func(*corev1.Pod)) string {
		pod := &corev1.Pod{}
		change(pod)
		return ContentOf(pod, &keys)
	}
	untouched := content(func(*corev1.Pod) {})
	if content(func(pod *corev1.Pod) {
		pod.Kind, pod.Generation, pod.ResourceVersion, pod.Status.Phase, pod.Finalizers = "Pod", 2, "2", corev1.PodFailed, []string{keys.Finalizer}
		pod.Annotations, pod.Labels = map[string]string{keys.Pause(): "true", keys.Route: "laptop"}, map[string]string{keys.Holder: "prod"}
	}) != untouched {
		t.Error("the status, or a key of ours, counts as an edit")
	}
	for name, edit := range map[string]func(*corev1.Pod){
		"spec":       func(pod *corev1.Pod) { pod.Spec.Hostname = "x" },
		"label":      func(pod *corev1.Pod) { pod.Labels = map[string]string{"a": "b"} },
		"annotation": func(pod *corev1.Pod) { pod.Annotations = map[string]string{"a": "b"} },
		"deletion":   func(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{} },
	} {
		if content(edit) == untouched {
			t.Errorf("a %s is no edit", name)
		}
	}
}
