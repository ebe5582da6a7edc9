package driver

import (
	"context"

	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
)

// InEventHandler reports whether a context is that of a sharded controller's
// source or map function, and not that of a reconcile.
func InEventHandler(ctx context.Context) bool {
	return ctx.Value(controllerKey{}) != nil && ctrlcontroller.ReconcileIDFromContext(ctx) == ""
}
