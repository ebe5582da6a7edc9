package cluster

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"envshard.dev/envshard/internal/protocol/format"
)

// fewSecrets is the most that are read one by one. For more, one list of all is quicker.
const fewSecrets = 8

// A secretReader finds in their metadata which Secrets of one namespace must be read in full.
type secretReader struct {
	heads              *stream
	stale              sets.Set[string]
	forbidden, failing bool
}

// Secrets returns at least those of a namespace's Secrets that have changed since the last
// call. It asks the server now: a watch may show a Secret later than the Event that quotes it.
// The namespace "" stands for all. It returns false if it should be tried again.
func (f *Family) Secrets(ctx context.Context, namespace string) (changed []Version, ok bool) {
	scope := Scope{Kind: format.Kind{Version: "v1", Kind: "Secret", Resource: "secrets", Namespaced: true}, Namespace: namespace}
	r := f.secrets[namespace]
	if r == nil {
		r = &secretReader{stale: sets.Set[string]{}}
		r.heads = f.metadataOnly(scope, func(v Version) { r.stale.Insert(v.Name) })
		f.secrets[namespace] = r
	}
	if r.forbidden {
		return nil, true
	}
	err := r.heads.sync(ctx, "")
	if len(r.stale) > fewSecrets {
		r.stale = sets.New("") // A scope without a name has them all.
	}
	for scope.Name = range r.stale {
		if err == nil {
			err = f.whole(scope, func(v Version) { changed = append(changed, v) }).sync(ctx, "")
		}
	}
	switch r.forbidden = apierrors.IsForbidden(err); {
	case err == nil:
		clear(r.stale)
	case r.forbidden && namespace == "":
		f.connection.term.Warnf("you may not list Secrets in all namespaces, so a value that a message about a cluster-scoped object quotes may not be hidden")
	case r.forbidden:
		f.connection.term.Warnf("you may not list Secrets, so a value that an Event in %s quotes is not hidden", namespace)
	case !r.failing && ctx.Err() == nil:
		f.connection.term.Notef("Holding lines back until the Secrets that they may quote can be read: %v", err)
	}
	r.failing = err != nil && !r.forbidden
	return changed, !r.failing
}
