package controller

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Inheritable returns a copy of an object's labels or annotations without the
// keys under envshard.dev, and without kubectl's record of the last apply. The
// manager hides the library's keys by itself. Use this for an object that was
// read through a client that is not made from the manager's config.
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
