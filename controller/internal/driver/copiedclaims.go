package driver

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// copiedFrom has the kinds onto which Kubernetes copies another kind's labels or annotations. If both
// were claimed, it would keep overwriting the claim of the first, and a copied route would never be cleared.
var copiedFrom = map[schema.GroupKind][]schema.GroupKind{
	{Group: "apps", Kind: "ReplicaSet"}:                {{Group: "apps", Kind: "Deployment"}},
	{Group: "apps", Kind: "ControllerRevision"}:        {{Group: "apps", Kind: "StatefulSet"}, {Group: "apps", Kind: "DaemonSet"}},
	{Group: "discovery.k8s.io", Kind: "EndpointSlice"}: {{Kind: "Service"}},
	{Kind: "Endpoints"}:                                {{Kind: "Service"}},
}

// GetsCopies reports whether a controller's placement depends on the operator's other controllers.
func (in *Instance) GetsCopies(shape Shape) bool {
	if shape.Object == nil || shape.Unclaimed {
		return false
	}
	gvk, _ := in.Live.GroupVersionKindFor(shape.Object) // Add reports an unknown kind.
	return copiedFrom[gvk.GroupKind()] != nil
}

// followOriginal makes a kind that gets copies follow the kind that they come from, if that is claimed.
func (in *Instance) followOriginal(kind *Kind, shape Shape, hooks Hooks) (Shape, error) {
	for _, original := range copiedFrom[kind.GVK.GroupKind()] {
		d := in.driverOf(original)
		if d == nil || shape.Unclaimed {
			continue
		}
		if shape.Unclaimed, shape.Root = true, d.Example; kind.GVK.Kind == "Endpoints" {
			shape.Find = func(o client.Object) (client.ObjectKey, bool) { return client.ObjectKeyFromObject(o), true }
		}
		if err := shape.Check(hooks); err != nil {
			return shape, fmt.Errorf("the cluster copies the claim of a %s to its %s, so that must follow it: %w", original.Kind, kind.GVK.Kind, err)
		}
	}
	return shape, nil
}
