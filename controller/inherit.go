package controller

import "strings"

// Inheritable returns a copy of an object's labels or annotations without the
// keys under envshard.dev, which change at a handover. Use it when copying them
// to a pod template or a selector, so that a handover restarts no pod. A route
// key of your own (Options.RouteAnnotation) is yours to remove. The copy is
// never nil, so that keys can be added to it.
func Inheritable(metadata map[string]string) map[string]string {
	inheritable := make(map[string]string, len(metadata))
	for key, value := range metadata {
		if !strings.Contains(key, ".envshard.dev/") {
			inheritable[key] = value
		}
	}
	return inheritable
}
