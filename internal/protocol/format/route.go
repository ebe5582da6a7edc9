package format

import (
	"fmt"
	"iter"
	"slices"
	"strings"
)

// maxRouteLength bounds the work that one annotation can cause.
const maxRouteLength = 1024

// ParseRoute reads a route: environments in order of preference, separated by
// commas. Spaces, letter case and empty entries do not matter. A route with no
// entry is no route.
func ParseRoute(text string) ([]string, error) {
	if ReadableRoute(text) {
		return slices.Collect(RouteEntries(text)), nil
	}
	cause := fmt.Errorf("it is longer than %d bytes", maxRouteLength)
	if len(text) <= maxRouteLength {
		for name := range RouteEntries(text) {
			if _, cause = ParseName(name); cause != nil {
				break
			}
		}
	}
	return nil, fmt.Errorf("cannot read the route %s: %w. Separate environments with commas, as in \"laptop,prod\"", Quote(text), cause)
}

// RouteEntries yields the environments in a route, without checking them.
func RouteEntries(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for entry := range strings.SplitSeq(text, ",") {
			if name := strings.ToLower(strings.TrimSpace(entry)); name != "" && !yield(name) {
				return
			}
		}
	}
}

// ReadableRoute reports whether [ParseRoute] would succeed, and does not build its result.
func ReadableRoute(text string) bool {
	if len(text) > maxRouteLength {
		return false
	}
	for name := range RouteEntries(text) {
		if !IsLabel(name) {
			return false
		}
	}
	return true
}
