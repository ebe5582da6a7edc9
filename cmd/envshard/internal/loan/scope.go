package loan

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/protocol/format"
)

// loanScopes returns what the keeper's Lease is to borrow. A scope takes objects
// from production with no write to them, so RBAC would not stop a slip such as
// -A. Hence it leaves out whatever the user may not patch.
func (l *Loan) loanScopes(ctx context.Context) ([]format.LoanScope, error) {
	var allowed []cluster.Scope
	for _, scope := range l.Scopes {
		if scope.Name != "" {
			continue
		}
		if !scope.Kind.Namespaced {
			scope.Namespace = ""
		}
		switch may, err := l.Connection.MayPatch(ctx, scope.Kind, scope.Namespace); {
		case err != nil:
			return nil, err
		case may:
			allowed = append(allowed, scope)
		}
	}

	var scopes []format.LoanScope
	for _, scope := range allowed {
		lent := format.LoanScope{Namespace: scope.Namespace, Selector: scope.Selector}
		if !coverEveryKind(allowed, l.Operator.Kinds, scope.Namespace) {
			lent.Kind = metav1.GroupKind{Group: scope.Kind.Group, Kind: scope.Kind.Kind}
		}
		scopes = append(scopes, lent)
	}
	return slices.Compact(scopes), nil
}

// coverEveryKind reports whether the scopes have each kind that can be in a
// namespace, or anywhere if that is empty. One entry then stands for them all.
func coverEveryKind(scopes []cluster.Scope, kinds []format.Kind, namespace string) bool {
	for _, kind := range kinds {
		covers := func(s cluster.Scope) bool {
			return s.Namespace == namespace && cluster.Resource(s.Kind) == cluster.Resource(kind)
		}
		if (kind.Namespaced || namespace == "") && !slices.ContainsFunc(scopes, covers) {
			return false
		}
	}
	return true
}
