package feed

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// PeekWhole is [Feeds.Peek] for a caller that knows only the kind. It looks in
// every store that has more than metadata.
func (f *Feeds) PeekWhole(kind schema.GroupVersionKind, key client.ObjectKey) client.Object {
	for _, g := range f.running() {
		if g.gvk != kind || g.objectType == reflect.TypeFor[*metav1.PartialObjectMetadata]() {
			continue
		}
		for _, in := range g.informers() {
			if object := in.stored(toolscache.NamespacedNameAsObjectName(key).String()); object != nil {
				return object
			}
		}
	}
	return nil
}
