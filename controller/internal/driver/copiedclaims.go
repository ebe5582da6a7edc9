package driver

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/controller/internal/spec"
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
func (in *Instance) GetsCopies(options spec.Options) bool {
	if options.Object == nil || options.Unclaimed {
		return false
	}
	gvk, _ := in.deps.Store.Live.GroupVersionKindFor(options.Object) // Add reports an unknown kind.
	return copiedFrom[gvk.GroupKind()] != nil
}

// followOriginal makes a kind that gets copies follow the kind that they come from, if that is claimed.
func (in *Instance) followOriginal(kind *kinds.Kind, options spec.Options, hooks spec.Hooks) (spec.Options, error) {
	for _, original := range copiedFrom[kind.GVK.GroupKind()] {
		d := in.registry.driverOf(original)
		if d == nil || options.Unclaimed {
			continue
		}
		if options.Unclaimed, options.Root = true, d.Example; kind.GVK.Kind == "Endpoints" {
			options.Find = func(o client.Object) (client.ObjectKey, bool) { return client.ObjectKeyFromObject(o), true }
		}
		if err := options.Validate(hooks); err != nil {
			return options, fmt.Errorf("the cluster copies the claim of a %s to its %s, so that must follow it: %w", original.Kind, kind.GVK.Kind, err)
		}
	}
	return options, nil
}
