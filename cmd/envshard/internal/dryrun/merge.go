package dryrun

import (
	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

func mergePatch(from, to object) []byte {
	patch, _ := jsonpatch.CreateMergePatch(encodeObject(from), encodeObject(to)) // Both are JSON objects.
	return patch
}

func patched(o object, mergePatch []byte) object {
	data, _ := jsonpatch.MergePatch(encodeObject(o), mergePatch) // Both are JSON objects.
	return decodeObject(data)
}

// changedLike returns a copy of an object with the change that leads from one version to another.
// A merge patch would replace a whole list, so it is used only for a kind that does not say how its lists merge.
func changedLike(o, from, to object) object {
	var data []byte
	typed, err := builtIn().New(o.GroupVersionKind())
	if err == nil {
		data, err = strategicpatch.CreateTwoWayMergePatch(encodeObject(from), encodeObject(to), typed)
	}
	if err == nil {
		data, err = strategicpatch.StrategicMergePatch(encodeObject(o), data, typed)
	}
	if err != nil {
		return patched(o, mergePatch(from, to))
	}
	return decodeObject(data)
}

// withStatus returns a copy of an object that has the status of another.
func withStatus(o, other object) object {
	o = o.DeepCopy()
	delete(o.Object, "status")
	if status, has := other.Object["status"]; has {
		o.Object["status"] = runtime.DeepCopyJSONValue(status)
	}
	return o
}
