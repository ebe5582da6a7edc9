package driver

import (
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/metadata"

	"envshard.dev/envshard/controller/internal/nsroute"
)

// namespaceRoutes are watched only once the instance has a namespaced kind, since an
// operator with none needs no permission to list namespaces.
type namespaceRoutes struct {
	*nsroute.Routes
	// start begins the watch at its first call, and returns the same result ever after.
	start func() error
}

func newNamespaceRoutes(deps *Dependencies, namespaces metadata.Interface, tasks *tasks, changed func()) *namespaceRoutes {
	routes := nsroute.New(namespaces, deps.Config.Profile.Keys.Route, changed)
	return &namespaceRoutes{routes, sync.OnceValue(func() error {
		switch err := routes.Start(tasks.ctx); {
		case apierrors.IsForbidden(err) && len(deps.Store.Options.DefaultNamespaces) > 0:
			// An operator confined to some namespaces often has no ClusterRole.
			deps.Log.Info("Routes on namespaces are ignored, because the operator may not list namespaces")
			return nil
		case apierrors.IsForbidden(err):
			return fmt.Errorf(`%w. Run "envshard rbac" to print the Role this needs`, err)
		default:
			return err
		}
	})}
}
