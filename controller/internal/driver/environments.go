package driver

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/format"
)

// EnvironmentInUse reports whether any object has an environment's claim, or waits for it.
func (in *Instance) EnvironmentInUse(ctx context.Context, environment string) (used bool, err error) {
	for _, d := range in.registry.drivers.All() {
		if !d.running() {
			continue
		}
		if d.cachesRouteTo(environment) {
			return true, nil
		}
		// A Partitioned cache has every object without a claim, but only some of the others.
		err := d.Store.List(ctx, d.Kind, in.deps.Config.Profile.Keys.Holder+"="+environment, 1, func(*metav1.PartialObjectMetadata) bool {
			used = true
			return false
		})
		if used || err != nil {
			return used, err
		}
	}
	return false, nil
}

// cachesRouteTo reports whether the route of a cached object, or of its namespace, ends in an environment.
func (d *Driver) cachesRouteTo(environment string) bool {
	endsThere := func(text string) bool {
		route, _ := format.ParseRoute(text) // One that cannot be read names nothing.
		return len(route) > 0 && route[len(route)-1] == environment
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, e := range d.entries {
		if e.Cached() == nil {
			continue
		}
		ofNamespace, _ := d.routes.Cached(key.Namespace)
		if slices.ContainsFunc([]string{e.Cached().GetAnnotations()[d.Config.Profile.Keys.Route], ofNamespace}, endsThere) {
			return true
		}
	}
	return false
}
