package telemetry

import (
	"cmp"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"envshard.dev/envshard/internal/telemetry/war"
	"envshard.dev/envshard/internal/wire"
)

// An Object names a Kubernetes object.
type Object struct {
	APIVersion, Kind, Namespace, Name string
	UID                               types.UID
	// ResourceVersion is optional. A write that leaves the object at it changed nothing.
	ResourceVersion string
}

// text returns the kind, namespace and name: "Secret default/ci".
func (o Object) text() string {
	if o.Namespace == "" {
		return o.Kind + " " + o.Name
	}
	return o.Kind + " " + o.Namespace + "/" + o.Name
}

func (o Object) owner() war.Owner {
	return war.Owner{Kind: o.Kind, Namespace: o.Namespace, Name: o.Name}
}

// object returns what was written, from the best source that names each part.
func (w *write) object() Object {
	object := Object{
		APIVersion: w.APIVersion, Namespace: w.Namespace,
		Name: cmp.Or(w.Name, w.reply.Name, w.sent.Name), UID: cmp.Or(w.reply.UID, w.sent.UID),
		Kind: w.kind(),
	}
	if own := w.activity.object; own.owner() == object.owner() {
		object.UID = cmp.Or(object.UID, own.UID)
	}
	return object
}

// kind falls back on the resource, for a custom kind that nothing has named yet.
func (w *write) kind() string {
	key := wire.Target{APIVersion: w.APIVersion, Resource: w.Resource}
	if kind, ok := w.recorder.kinds.Load(key); ok {
		return kind.(string)
	}
	kind := w.findKind()
	if kind == "" {
		return w.Resource
	}
	w.recorder.kinds.Store(key, kind)
	return kind
}

func (w *write) findKind() string {
	// Other subresources are kinds of their own: a Scale, a TokenRequest.
	if w.Subresource == "" || w.Subresource == "status" {
		for _, kind := range []string{w.reply.Kind, w.sent.Kind} {
			if kind != "" && kind != "Status" && kind != "PartialObjectMetadata" {
				return kind
			}
		}
	}
	fits := func(kind string) bool {
		plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: kind})
		return plural.Resource == w.Resource
	}
	if fits(w.activity.object.Kind) {
		return w.activity.object.Kind
	}
	version, _ := schema.ParseGroupVersion(w.APIVersion) // It has one slash at most.
	for kind := range scheme.Scheme.KnownTypes(version) {
		if fits(kind) {
			return kind
		}
	}
	return ""
}
