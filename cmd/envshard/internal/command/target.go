package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/sharding"
)

// A target is a selection's objects, and the operator that they belong to.
type target struct {
	connection *cluster.Connection
	operator   cluster.Operator
	scopes     []cluster.Scope
	objects    []cluster.Object
	// namespaces are set if the selection names those. Then objects are the
	// operator's objects in them.
	namespaces []cluster.Object
}

// find connects, and reads what a parsed selection names.
func (a *app) find(ctx context.Context, s *selection) (target, error) {
	connection, err := a.connect(ctx)
	if err != nil {
		return target{}, err
	}
	return a.findIn(ctx, connection, s)
}

func (a *app) findIn(ctx context.Context, connection *cluster.Connection, s *selection) (target, error) {
	operators, err := connection.Operators(ctx, a.operator, a.leaseNamespace)
	if err != nil {
		return target{}, err
	}
	if len(operators) == 0 {
		return target{}, a.explainNoOperator(ctx, connection)
	}
	return a.choose(ctx, connection, operators, s)
}

// choose finds which operator a selection is of. The objects' claims decide,
// so that a stranger's Lease cannot get in the way of a real one.
func (a *app) choose(ctx context.Context, connection *cluster.Connection, operators []cluster.Operator, s *selection) (target, error) {
	if err := a.locate(s); err != nil {
		return target{}, err
	}
	r := newReader(connection)
	var namespaces []cluster.Object
	if s.ofNamespaces() {
		var err error
		if namespaces, err = r.read(ctx, s.scopes([]sharding.Kind{cluster.NamespaceKind()})); err != nil {
			return target{}, err
		}
		if len(namespaces) == 0 {
			return target{}, fmt.Errorf("no namespace matches %q", s.selector)
		}
	}

	var fitting, claiming []target
	var failure error
	for _, operator := range operators {
		t := target{connection: connection, operator: operator, namespaces: namespaces, scopes: s.scopes(operator.Kinds)}
		t.scopes = append(t.scopes, contents(namespaces, operator.Kinds)...)
		if len(t.scopes) == 0 || (!s.ofNamespaces() && len(t.scopes) < len(s.refs)) {
			continue
		}
		var err error
		if t.objects, err = r.read(ctx, t.scopes); err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		if fitting = append(fitting, t); slices.ContainsFunc(t.objects, operator.Claimed) {
			claiming = append(claiming, t)
		}
	}
	if len(claiming) > 0 {
		fitting, failure = claiming, nil
	}
	switch {
	case failure != nil:
		return target{}, failure
	case len(fitting) == 1:
		return fitting[0], nil
	case len(fitting) == 0:
		if err := refuseUnclaimed(connection, operators, s); err != nil {
			return target{}, err
		}
		return target{}, fmt.Errorf("no operator with a Lease reconciles that. \"%s status\" lists the operators and their kinds", a.program)
	}
	operators = nil
	for _, t := range fitting {
		operators = append(operators, t.operator)
	}
	return target{}, ambiguous(operators)
}

// contents returns the scopes of the objects of some kinds in some namespaces.
func contents(namespaces []cluster.Object, kinds []sharding.Kind) (scopes []cluster.Scope) {
	for _, namespace := range namespaces {
		for _, kind := range kinds {
			if kind.Namespaced {
				scopes = append(scopes, cluster.Scope{Kind: kind, Namespace: namespace.Name})
			}
		}
	}
	return scopes
}

// A reader reads each scope once, however many operators have its kind.
type reader struct {
	connection *cluster.Connection
	done       map[cluster.Scope][]cluster.Object
}

func newReader(connection *cluster.Connection) reader {
	return reader{connection, map[cluster.Scope][]cluster.Object{}}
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
			if err := mirror.Add(ctx, scope); err != nil {
				return nil, err
			}
			r.done[scope] = mirror.Objects(scope.Kind)
		}
		objects = append(objects, r.done[scope]...)
	}
	slices.SortFunc(objects, cluster.Object.Compare)
	return slices.CompactFunc(objects, func(a, b cluster.Object) bool { return a.UID == b.UID }), nil
}

func (t target) kinds() (kinds []sharding.Kind) {
	for _, scope := range t.scopes {
		kinds = append(kinds, scope.Kind)
	}
	return kinds
}

// nonEmpty refuses a selector that matches nothing: it is a slip, as a rule.
func (t target) nonEmpty() error {
	if len(t.objects) == 0 && len(t.namespaces) == 0 {
		return errors.New("no object matches. Check the selector and --namespace, or add --all-namespaces")
	}
	return nil
}

// follow mirrors the target's objects, whatever becomes of their labels, and
// their namespaces, until ctx ends.
func (t target) follow(ctx context.Context) (*cluster.Mirror, error) {
	mirror := t.connection.NewMirror()
	var namespaces []string
	for _, scope := range t.scopes {
		scope.Selector = ""
		if err := mirror.Add(ctx, scope); err != nil {
			return nil, err
		}
		if scope.Kind.Namespaced && !slices.Contains(namespaces, scope.Namespace) {
			namespaces = append(namespaces, scope.Namespace)
			if err := mirror.AddNamespaces(ctx, scope.Namespace); err != nil {
				return nil, err
			}
		}
	}
	mirror.Follow(ctx)
	return mirror, nil
}
