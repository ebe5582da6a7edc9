package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/internal/protocol/format"
)

// Inquire finds the operator of a Selection, whose kinds need not be claimed, and waits until
// its Leases have renewed or run out.
func Inquire(
	ctx context.Context, f target.Finder, operators []cluster.Operator, s *target.Selection, enough func(*cluster.Snapshot) bool,
) (target.Target, *Inquiry, error) {
	t, err := f.Choose(ctx, operators, s)
	if unclaimed, ok := errors.AsType[target.UnclaimedError](err); ok {
		t = unclaimed.Target
		for _, r := range s.Refs {
			if !t.Operator.Reconciles(r.Kind) {
				return t, nil, fmt.Errorf("%s does not reconcile %s", t.Operator.Name, cluster.Resource(r.Kind))
			}
			t.Scopes = append(t.Scopes, cluster.Scope{Kind: r.Kind, Namespace: s.Namespace, Name: r.Name, Selector: s.Selector})
		}
	} else if err != nil {
		return t, nil, err
	} else if s.OfNamespaces() && !t.Operator.Reconciles(cluster.NamespaceKind()) {
		return t, nil, fmt.Errorf("%s does not reconcile namespaces. For the objects in one, run \"%s status -n %s\"", t.Operator.Name, f.Invocation.Name(), cmp.Or(s.Refs[0].Name, "NAME"))
	} else if s.OfNamespaces() {
		t.Scopes, t.Namespaces = s.Scopes(t.Operator.Kinds), nil
	}
	inquiry := &Inquiry{RootFinder: RootFinder{Connection: f.Connection, Operator: t.Operator}, Invocation: f.Invocation}
	if slices.ContainsFunc(t.Scopes, func(scope cluster.Scope) bool { return scope.Kind.Namespaced }) {
		inquiry.Namespace = s.Namespace
	}
	if inquiry.Observer, err = f.Connection.Observe(ctx, t.Operator); err == nil {
		_, err = inquiry.Observer.Settle(ctx, enough)
	}
	return t, inquiry, err
}

// ClimbToOwners replaces each named object that no operator reconciles with the owner that
// one does, if it has such an owner. It returns the objects that each owner stands for.
func ClimbToOwners(ctx context.Context, f target.Finder, operators []cluster.Operator, s *target.Selection) (map[report.Reference][]report.Reference, error) {
	if err := f.Locate(s); err != nil {
		return nil, err
	}
	reconciled := func(kind format.Kind) bool {
		return slices.ContainsFunc(operators, func(o cluster.Operator) bool { return o.Reconciles(kind) })
	}
	finder, children := RootFinder{Connection: f.Connection}, map[report.Reference][]report.Reference{}
	for i, r := range s.Refs {
		if r.Name == "" || r.IsNamespace() || reconciled(r.Kind) {
			continue
		}
		child, err := f.Connection.Get(ctx, r.Kind, s.Namespace, r.Name)
		if err != nil {
			return nil, fmt.Errorf("no operator with a Lease reconciles that type, and its owner cannot be found: %w", err)
		}
		owner, found, err := finder.reconciledOwner(ctx, child, reconciled)
		if err != nil {
			return nil, fmt.Errorf("cannot find the owner of %s: %w", child, err)
		} else if found {
			s.Refs[i] = target.Ref{Type: cluster.Resource(owner.Kind).String(), Name: owner.Name}
			children[report.ReferenceTo(owner)] = append(children[report.ReferenceTo(owner)], report.ReferenceTo(child))
		}
	}
	return children, nil
}

// reconciledOwner goes up an object's owner references, and returns the first owner whose
// kind is wanted. It returns false if there is none.
func (f RootFinder) reconciledOwner(ctx context.Context, object cluster.Object, wanted func(format.Kind) bool) (cluster.Object, bool, error) {
	for range maxOwners {
		if len(object.OwnerReferences) == 0 {
			break
		}
		owner := cmp.Or(metav1.GetControllerOfNoCopy(&object.ObjectMeta), &object.OwnerReferences[0])
		kind, err := f.Connection.Kind(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String())
		if err == nil {
			object, err = f.Connection.Get(ctx, kind, object.Namespace, owner.Name)
		}
		if err != nil || wanted(kind) {
			return object, err == nil, err
		}
	}
	return cluster.Object{}, false, nil
}
