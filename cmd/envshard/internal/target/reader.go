package target

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/protocol/format"
)

// A reader reads each scope once, however many operators have its kind.
type reader struct {
	connection *cluster.Connection
	done       map[cluster.Scope][]cluster.Object
	// gone has the scopes whose CRD has been deleted. An operator's Leases go on naming a kind that it has dropped.
	gone sets.Set[cluster.Scope]
}

func newReader(connection *cluster.Connection) reader {
	return reader{connection, map[cluster.Scope][]cluster.Object{}, sets.Set[cluster.Scope]{}}
}

// hasAnotherVersion reports whether a kind that was not found may still have objects, under a version that the Leases do not name.
func (r reader) hasAnotherVersion(kind format.Kind) bool {
	served, err := r.connection.Kind(cluster.Resource(kind).String())
	_, unknown := errors.AsType[cluster.UnknownTypeError](err)
	return !unknown && served.Version != kind.Version
}

func (r reader) read(ctx context.Context, scopes []cluster.Scope) (objects []cluster.Object, _ error) {
	for _, scope := range scopes {
		if _, done := r.done[scope]; !done && scope.Name != "" {
			object, err := r.connection.Get(ctx, scope.Kind, scope.Namespace, scope.Name)
			if err != nil {
				return nil, err
			}
			r.done[scope] = []cluster.Object{object}
		} else if !done {
			mirror := r.connection.NewMirror()
			if err := mirror.Add(ctx, scope); apierrors.IsNotFound(err) && !r.hasAnotherVersion(scope.Kind) {
				r.gone.Insert(scope)
			} else if err != nil {
				return nil, err
			}
			r.done[scope] = mirror.Objects(scope.Kind)
		}
		objects = append(objects, r.done[scope]...)
	}
	slices.SortFunc(objects, cluster.Object.Compare)
	return slices.CompactFunc(objects, func(a, b cluster.Object) bool { return a.UID == b.UID }), nil
}
