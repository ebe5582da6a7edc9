package driver

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/controller/internal/spec"
)

// GetsCopies reports whether a controller's placement depends on the operator's other controllers.
func (in *Instance) GetsCopies(options spec.Options) bool {
	if options.Object == nil || options.Unclaimed {
		return false
	}
	gvk, _ := in.deps.Store.Live.GroupVersionKindFor(options.Object) // Add reports an unknown kind.
	return spec.GetsCopies(gvk.GroupKind())
}

func (in *Instance) followOriginal(kind *kinds.Kind, options spec.Options, hooks spec.Hooks) (spec.Options, error) {
	original := spec.FollowOriginal(&options, kind.GVK.GroupKind(), func(original schema.GroupKind) client.Object {
		if d := in.registry.driverOf(original); d != nil {
			return d.Example
		}
		return nil
	})
	if err := options.Validate(hooks); err != nil && !original.Empty() {
		return options, fmt.Errorf("the cluster copies the claim of a %s to its %s, so that must follow it: %w", original.Kind, kind.GVK.Kind, err)
	}
	return options, nil
}
