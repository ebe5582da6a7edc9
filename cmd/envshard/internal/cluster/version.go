package cluster

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"envshard.dev/envshard/internal/protocol/format"
)

// A Version is an object as one write left it.
type Version struct {
	Object
	// Content is the whole object, as JSON decodes it.
	Content map[string]any
	// Type is Added, Modified or Deleted.
	Type watch.EventType
	// Listed says that it comes from a list, so any number of writes may have led to it.
	Listed bool
	// Seen is when it arrived here.
	Seen time.Time
}

// WrittenAt returns when it was last written, on the server's clock.
func (v Version) WrittenAt() time.Time { return writtenAt(corev1.Event{ObjectMeta: v.ObjectMeta}) }

func newVersion(kind format.Kind, eventType watch.EventType, item runtime.Object) (Version, error) {
	switch item := item.(type) {
	case *metav1.PartialObjectMetadata:
		item.Annotations = nil // One of them can be a copy of the whole object.
		return Version{Object: newObject(kind, item), Type: eventType}, nil
	case *unstructured.Unstructured:
		var head metav1.PartialObjectMetadata
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &head)
		return Version{Object: Object{kind, head.ObjectMeta}, Content: item.Object, Type: eventType}, err
	default:
		return Version{}, fmt.Errorf("the server sent a %T", item)
	}
}
