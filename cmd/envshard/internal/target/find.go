package target

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/protocol/format"
)

// Find reads what a parsed selection names.
func (f Finder) Find(ctx context.Context, s *Selection) (Target, error) {
	operators, err := f.Operators(ctx)
	if err != nil {
		return Target{}, err
	}
	return f.Choose(ctx, operators, s)
}

// Choose finds which operator a selection is of. The objects' claims decide,
// so that a stranger's Lease cannot get in the way of a real one.
func (f Finder) Choose(ctx context.Context, operators []cluster.Operator, s *Selection) (Target, error) {
	if err := f.Locate(s); err != nil {
		return Target{}, err
	}
	r := newReader(f.Connection)
	var namespaces []cluster.Object
	if s.OfNamespaces() {
		var err error
		if namespaces, err = r.read(ctx, s.Scopes([]format.Kind{cluster.NamespaceKind()})); err != nil {
			return Target{}, err
		}
		if len(namespaces) == 0 {
			return Target{}, fmt.Errorf("no namespace matches %q", s.Selector)
		}
	}

	var fitting, claiming []Target
	var failure error
	for _, operator := range operators {
		t := f.Of(operator)
		t.Namespaces, t.Scopes = namespaces, append(s.Scopes(operator.Kinds), contents(namespaces, operator.Kinds)...)
		if len(t.Scopes) == 0 || (!s.OfNamespaces() && len(t.Scopes) < len(s.Refs)) {
			continue
		}
		var err error
		if t.Objects, err = r.read(ctx, t.Scopes); err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		t.Scopes = slices.DeleteFunc(t.Scopes, r.gone.Has)
		if fitting = append(fitting, t); slices.ContainsFunc(t.Objects, operator.Claimed) {
			claiming = append(claiming, t)
		}
	}
	if len(claiming) > 0 {
		fitting, failure = claiming, nil
	}
	switch {
	case failure != nil:
		return Target{}, failure
	case len(fitting) == 1:
		return fitting[0], nil
	case len(fitting) == 0:
		if err := f.refuseUnclaimed(operators, s); err != nil {
			return Target{}, err
		}
		return Target{}, fmt.Errorf("no operator with a Lease reconciles that. \"%s status\" lists the operators and their kinds", f.Invocation.Name())
	}
	operators = nil
	for _, t := range fitting {
		operators = append(operators, t.Operator)
	}
	return Target{}, Ambiguous(operators)
}

// An UnclaimedError is the error for objects that an operator reconciles without
// claiming them. Those can be looked at, but not moved.
type UnclaimedError struct {
	// Target has the operator, and no object.
	Target     Target
	controller format.Controller
}

func (u UnclaimedError) Error() string {
	kind := cluster.Resource(u.controller.Kind)
	if u.controller.Placement == format.ByRoot {
		return fmt.Sprintf("in %s, %s go where their %s do. Name one of those instead", u.Target.Operator.Name, kind, cluster.Resource(u.controller.Root))
	}
	return fmt.Sprintf("%s does not claim %s, so they stay in its default environment", u.Target.Operator.Name, kind)
}

// refuseUnclaimed returns an [UnclaimedError] if a selection has such a kind, and nil if not.
func (f Finder) refuseUnclaimed(operators []cluster.Operator, s *Selection) (err error) {
	var found []cluster.Operator
	for _, operator := range operators {
		for _, r := range s.Refs {
			if c, ok := operator.Unclaimed(r.Kind); ok {
				found, err = append(found, operator), UnclaimedError{f.Of(operator), c}
				break
			}
		}
	}
	if len(found) > 1 {
		return Ambiguous(found)
	}
	return err
}
