package sim

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
)

func patching(patch decision.Patch) func(*object) bool {
	return func(o *object) bool { return applyPatch(&o.ObjectMeta, patch) }
}

// applyPatch applies a JSON patch to metadata as the API server does, and
// reports whether it was valid. It is here because a library that goes through
// JSON would be most of a history's cost; a test holds it to the real server.
func applyPatch(meta *metav1.ObjectMeta, patch decision.Patch) bool {
	before := slices.Clone(meta.Finalizers)
	for _, op := range patch {
		field, key, inside := strings.Cut(strings.TrimPrefix(op.Path, "/metadata/"), "/")
		key = strings.ReplaceAll(strings.ReplaceAll(key, "~1", "/"), "~0", "~")
		var ok bool
		switch field {
		case "uid":
			ok = op.Op == "test" && text(op) == string(meta.UID)
		case "annotations":
			ok = patchMap(&meta.Annotations, key, inside, op)
		case "labels":
			ok = patchMap(&meta.Labels, key, inside, op)
		case "finalizers":
			ok = patchList(&meta.Finalizers, key, inside, op)
		}
		if !ok {
			return false
		}
	}
	normalize(meta)
	added := slices.ContainsFunc(meta.Finalizers, func(name string) bool { return !slices.Contains(before, name) })
	return meta.DeletionTimestamp == nil || !added
}

// normalize drops empty maps and lists, as storage does.
func normalize(meta *metav1.ObjectMeta) {
	if len(meta.Annotations) == 0 {
		meta.Annotations = nil
	}
	if len(meta.Labels) == 0 {
		meta.Labels = nil
	}
	if len(meta.Finalizers) == 0 {
		meta.Finalizers = nil
	}
}

func patchMap(m *map[string]string, key string, inside bool, op decision.PatchOperation) bool {
	value, present := (*m)[key]
	switch {
	case !inside && op.Op == "test":
		return op.Value == nil && *m == nil
	case !inside:
		*m = nil
		return op.Op == "remove" || json.Unmarshal(op.Value, m) == nil
	case *m == nil:
		return false
	case op.Op == "test":
		return present == (op.Value != nil) && value == text(op)
	case op.Op == "remove":
		delete(*m, key)
		return present
	default:
		(*m)[key] = text(op)
		return true
	}
}

func patchList(list *[]string, index string, inside bool, op decision.PatchOperation) bool {
	if !inside {
		var values []string
		_ = json.Unmarshal(op.Value, &values) // No value is null.
		if op.Op == "test" {
			return slices.Equal(*list, values)
		}
		*list = values
		return true
	}
	at, err := strconv.Atoi(index)
	switch {
	case op.Op == "add" && index == "-" && *list != nil:
		*list = append(*list, text(op))
		return true
	case err != nil || at >= len(*list):
		return false
	case op.Op == "remove":
		*list = slices.Delete(*list, at, at+1)
		return true
	default:
		return op.Op == "test" && (*list)[at] == text(op)
	}
}

func text(op decision.PatchOperation) (value string) {
	if op.Value != nil {
		_ = json.Unmarshal(op.Value, &value) // Anything else matches no string.
	}
	return value
}
