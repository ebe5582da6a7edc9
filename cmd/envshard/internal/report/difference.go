package report

import (
	"cmp"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"envshard.dev/envshard/cmd/envshard/internal/dryrun"
	"envshard.dev/envshard/cmd/envshard/internal/mask"
)

// A Difference is what would become of one object.
type Difference struct {
	Object       Reference `json:"object"`
	Action       Action    `json:"action"`
	RestartsPods bool      `json:"restartsPods"`
	// Unchecked is set if the server could not judge the write, for want of an earlier dry run. It has the server's answer.
	Unchecked string `json:"unchecked,omitempty"`
	// Diff is a unified diff of the object's YAML.
	Diff string `json:"diff"`
}

// An Action is the sum of the writes to an object.
type Action string

// The actions. To replace is to delete, and to create again.
const (
	Create  Action = "create"
	Update  Action = "update"
	Replace Action = "replace"
	Delete  Action = "delete"
)

func newDifference(c dryrun.Change, ownKeys []string, secrets mask.Mask) (_ Difference, differs bool) {
	before, after := withoutNoise(c.Before, ownKeys), withoutNoise(c.After, ownKeys)
	d := Difference{Action: Update, Unchecked: secrets.Text(c.Unchecked)}
	switch {
	case reflect.DeepEqual(before, after) && (!c.Replaced || after == nil):
		return d, false
	case before == nil:
		d.Action = Create
	case after == nil:
		d.Action = Delete
	case c.Replaced:
		d.Action = Replace
	}
	object := cmp.Or(c.After, c.Before)
	d.Object = Reference{object.GroupVersionKind().Group, object.GetKind(), object.GetNamespace(), object.GetName()}
	d.RestartsPods = restartsPods(d, before, after)
	secrets.Objects(before, after)
	file := path.Join(strings.ToLower(object.GroupVersionKind().GroupKind().String()), d.Object.Namespace, d.Object.Name)
	d.Diff = udiff.Unified("live/"+file, "new/"+file, toYAML(before), toYAML(after))
	return d, true
}

// withoutNoise removes what the server and the library keep on an object, and returns the rest.
func withoutNoise(object *unstructured.Unstructured, ownKeys []string) map[string]any {
	if object == nil {
		return nil
	}
	isOwn := func(key string) bool { return slices.Contains(ownKeys, key) }
	labels, annotations := object.GetLabels(), object.GetAnnotations()
	maps.DeleteFunc(labels, func(key, _ string) bool { return isOwn(key) })
	maps.DeleteFunc(annotations, func(key, _ string) bool { return isOwn(key) })
	finalizers := slices.DeleteFunc(object.GetFinalizers(), isOwn)
	object.SetLabels(labels)
	object.SetAnnotations(annotations)
	object.SetFinalizers(finalizers)

	noise := []string{"managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"}
	for field, size := range map[string]int{"labels": len(labels), "annotations": len(annotations), "finalizers": len(finalizers)} {
		if size == 0 {
			noise = append(noise, field)
		}
	}
	for _, field := range noise {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	return object.Object
}

// toYAML does not use sigs.k8s.io/yaml, which fails on a text that has an 8-bit control character.
func toYAML(object map[string]any) string {
	if object == nil {
		return ""
	}
	text, _ := yaml.Marshal(object) // It came from JSON.
	return string(text)
}

// restartsPods reports whether a change ends containers that run.
func restartsPods(d Difference, before, after map[string]any) bool {
	field := func(object map[string]any, path ...string) any {
		value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
		return value
	}
	isPod := d.Object.Group == "" && d.Object.Kind == "Pod"
	// A custom kind with a pod template is taken to work as a Deployment does.
	isWorkload := field(before, "spec", "template", "spec", "containers") != nil
	switch {
	case d.Action == Create, !isPod && !isWorkload:
		return false
	case d.Action == Replace:
		return true
	case d.Action == Delete:
		return isPod
	case isPod:
		return !slices.Equal(images(before), images(after))
	case slices.Contains([]string{"ReplicaSet", "ReplicationController", "Job"}, d.Object.Kind),
		field(after, "spec", "updateStrategy", "type") == "OnDelete", field(after, "spec", "paused") == true:
		return false
	default:
		return !reflect.DeepEqual(field(before, "spec", "template"), field(after, "spec", "template"))
	}
}

func images(pod map[string]any) (images []string) {
	for _, list := range []string{"initContainers", "containers"} {
		containers, _, _ := unstructured.NestedSlice(pod, "spec", list)
		for _, container := range containers {
			fields, _ := container.(map[string]any)
			image, _ := fields["image"].(string)
			images = append(images, image)
		}
	}
	return images
}
