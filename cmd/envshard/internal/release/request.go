package release

import (
	"context"
	"errors"
	"slices"
	"strings"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/target"
)

// A Request says what to release.
type Request struct {
	// Selection is nil for every object in Namespace. If that is empty too, the Leases go as well.
	Selection *target.Selection
	Namespace string
	// Kinds and Finalizers are the operator's, although no Lease may name them any more.
	Kinds, Finalizers []string
}

func (r Request) find(ctx context.Context, f target.Finder) (t target.Target, _ error) {
	operators, err := r.operators(ctx, f)
	if err != nil {
		return t, err
	}
	if r.Selection != nil {
		if t, err = f.Choose(ctx, operators, r.Selection); err != nil {
			return t, err
		}
		return t, t.NonEmpty()
	}
	t, err = f.Only(operators)
	for _, kind := range t.Operator.Kinds {
		// A kind whose CRD has gone has no objects left.
		_, err := f.Connection.Kind(cluster.Resource(kind).String())
		if _, gone := errors.AsType[cluster.UnknownTypeError](err); !gone && (kind.Namespaced || r.Namespace == "") {
			t.Scopes = append(t.Scopes, cluster.Scope{Kind: kind, Namespace: r.Namespace})
		}
	}
	return t, err
}

// operators adds the request's kinds and finalizers to what the Leases say.
func (r Request) operators(ctx context.Context, f target.Finder) ([]cluster.Operator, error) {
	kinds := slices.Clone(r.Kinds)
	if r.Selection != nil {
		if err := f.Locate(r.Selection); err != nil {
			return nil, err
		}
		for _, ref := range r.Selection.Refs {
			// A namespace stands for the objects in it, and says nothing of the operator's kinds.
			if !ref.IsNamespace() {
				kinds = append(kinds, ref.Type)
			}
		}
	}
	operators, err := f.Described(ctx, kinds)
	for i := range operators {
		for _, name := range r.Finalizers {
			if keys, name := &operators[i].Keys, strings.TrimSpace(name); name != "" && !slices.Contains(keys.FormerFinalizers, name) {
				// The current one too, which otherwise counts only on a kind that the Leases say is finalized.
				keys.FormerFinalizers = append(keys.FormerFinalizers, name)
			}
		}
	}
	return operators, err
}
