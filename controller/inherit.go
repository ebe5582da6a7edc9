package controller

import (
	"maps"
	"strings"
)

// Inheritable returns a copy of an object's labels or annotations without the
// keys under envshard.dev, which change at a handover. Use it when copying them
// to a pod template or a selector, so that a handover restarts no pod. A route
// key of your own (Options.RouteAnnotation) is yours to remove.
func Inheritable(metadata map[string]string) map[string]string {
	inheritable := maps.Clone(metadata)
	maps.DeleteFunc(inheritable, func(key, _ string) bool {
		prefix, _, _ := strings.Cut(key, "/")
		return strings.HasSuffix(prefix, ".envshard.dev")
	})
	if len(inheritable) == 0 {
		return nil
	}
	return inheritable
}
