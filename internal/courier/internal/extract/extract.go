// Package extract evaluates an Export's JSONPath expressions.
//
// The expressions come from users and the object may not be theirs to read, so
// the work is bounded and no error quotes a value.
package extract

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/jsonpath"
)

// The ways in which [Values] fails.
var (
	ErrInvalid  = errors.New("is not a usable JSONPath expression")
	ErrNoMatch  = errors.New("matches nothing in the source")
	ErrTooLarge = errors.New("makes the ConfigMap larger than 1 MiB")
)

// Values evaluates each expression against the object. Equal objects give equal results.
func Values(expressions map[string]string, object map[string]any) (map[string]string, error) {
	values := make(map[string]string, len(expressions))
	room := corev1.MaxSecretSize // a ConfigMap's limit too
	var source size
	source.add(object)
	for _, key := range slices.Sorted(maps.Keys(expressions)) {
		value, err := evaluate(expressions[key], object, source, room)
		if err != nil {
			return nil, fmt.Errorf("spec.values[%q] %w", key, err)
		}
		values[key] = value
		room -= len(value)
	}
	return values, nil
}

func evaluate(expression string, object map[string]any, source size, room int) (value string, err error) {
	// The package works by reflection, and some expressions make it panic.
	defer func() {
		if recover() != nil {
			value, err = "", ErrInvalid
		}
	}()
	template := withBraces(expression)
	shape, err := inspect(template)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if !shape.affords(source) {
		return "", fmt.Errorf(`%w: the source is too large for so many parts, commas or ".*"`, ErrInvalid)
	}
	path := jsonpath.New("")
	if err := path.Parse(template); err != nil {
		return "", fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	groups, err := path.FindResults(object)
	if err != nil {
		return "", ErrNoMatch // err may quote the object
	}

	var out strings.Builder
	for i, group := range groups {
		if len(group) == 0 && !shape.ranges {
			return "", ErrNoMatch
		}
		texts, err := render(path, group, room-out.Len())
		if err != nil {
			return "", err
		}
		if shape.unordered[i] {
			slices.Sort(texts)
		}
		out.WriteString(strings.Join(texts, " "))
	}
	return out.String(), nil
}

func render(path *jsonpath.JSONPath, results []reflect.Value, room int) ([]string, error) {
	texts := make([]string, len(results))
	for i := range results {
		var text strings.Builder
		if path.PrintResults(&text, results[i:i+1]) != nil {
			return nil, ErrNoMatch
		}
		texts[i] = text.String()
		if room -= text.Len(); room < i { // i spaces go between them
			return nil, ErrTooLarge
		}
	}
	return texts, nil
}
