package roster

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"envshard.dev/envshard/internal/protocol/format"
)

// A ScopeMatcher has one keeper's scopes, with their selectors parsed. It never
// changes, so views share it and compare it by address.
type ScopeMatcher struct {
	scopes    []format.LoanScope
	selectors []labels.Selector
}

// update returns a matcher for the scopes, which is m if they have not changed.
// A new one on each renewal would have every instance decide every object again.
func (m *ScopeMatcher) update(scopes []format.LoanScope) *ScopeMatcher {
	if len(scopes) == 0 {
		return nil
	}
	if m != nil && slices.Equal(m.scopes, scopes) {
		return m
	}
	m = &ScopeMatcher{scopes: scopes}
	for _, scope := range scopes {
		selector, err := labels.Parse(scope.Selector)
		if err != nil {
			selector = labels.Nothing()
		}
		m.selectors = append(m.selectors, selector)
	}
	return m
}

// Matches reports whether any scope covers an object. A nil matcher covers none.
func (m *ScopeMatcher) Matches(kind metav1.GroupKind, object metav1.Object) bool {
	if m == nil {
		return false
	}
	for i, scope := range m.scopes {
		if (scope.Kind == metav1.GroupKind{} || scope.Kind == kind) &&
			(scope.Namespace == "" || scope.Namespace == object.GetNamespace()) &&
			m.selectors[i].Matches(labels.Set(object.GetLabels())) {
			return true
		}
	}
	return false
}
