package controller

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Inheritable returns a copy of an object's labels or annotations without the
// keys under envshard.dev, some of which change at a handover, and without
// kubectl's record of the last apply, which has the route in it. Use it when
// copying them to a pod template or a selector, so that a handover restarts no pod.
//
// A route key of your own (Options.RouteAnnotation) is yours to remove. The copy
// is never nil, so that keys can be added to it.
func Inheritable(metadata map[string]string) map[string]string {
	inheritable := make(map[string]string, len(metadata))
	for key, value := range metadata {
		if !strings.Contains(key, ".envshard.dev/") && key != corev1.LastAppliedConfigAnnotation {
			inheritable[key] = value
		}
	}
	return inheritable
}
