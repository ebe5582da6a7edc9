package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"envshard.dev/envshard/sharding"
)

// A secretReader reads the Secrets of one namespace in full only if their metadata has changed.
type secretReader struct {
	heads, whole     *stream
	stale, forbidden bool
	failing          bool
	changed          []Version
}

// Secrets returns those of a namespace's Secrets that have changed since the last call.
// It asks the server now: a watch may show a Secret later than the Event that quotes it.
// It returns false if it should be tried again.
func (f *Family) Secrets(ctx context.Context, namespace string) (changed []Version, ok bool) {
	r := f.secrets[namespace]
	if r == nil {
		r = &secretReader{}
		resource, scope := corev1.SchemeGroupVersion.WithResource("secrets"), Scope{Kind: sharding.Kind{Version: "v1", Kind: "Secret", Resource: "secrets", Namespaced: true}}
		r.heads = newStream(f.connection, f.heads.Resource(resource).Namespace(namespace), scope, func(Version) { r.stale = true })
		r.whole = newStream(f.connection, f.content.Resource(resource).Namespace(namespace), scope, func(v Version) { r.changed = append(r.changed, v) })
		f.secrets[namespace] = r
	}
	if r.forbidden {
		return nil, true
	}
	err := r.heads.sync(ctx, "")
	if err == nil && r.stale {
		err = r.whole.sync(ctx, "")
		r.stale = err != nil
	}
	switch r.forbidden = apierrors.IsForbidden(err); {
	case r.forbidden:
		f.connection.term.Warnf("you may not list Secrets, so a value that an Event in %s quotes is not hidden", namespace)
	case err != nil && !r.failing && ctx.Err() == nil:
		f.connection.term.Notef("Holding lines back until the Secrets that they may quote can be read: %v", err)
	}
	r.failing = err != nil && !r.forbidden
	changed, r.changed = r.changed, nil
	return changed, !r.failing
}
