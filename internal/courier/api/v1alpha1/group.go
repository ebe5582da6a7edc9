// Package v1alpha1 holds courier's kinds, [Token] and [Export].
//
// +kubebuilder:object:generate=true
// +groupName=courier.envshard.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// AllowLabel with the value "true" is the consent of whoever owns a
// ServiceAccount, a credentials Secret or an Export's source. Without it, the
// right to create a Token or an Export would be the right to use anything in
// the namespace.
const AllowLabel = "courier.envshard.dev/allow"

// GroupVersion is the API group and version of the kinds in this package.
var GroupVersion = schema.GroupVersion{Group: "courier.envshard.dev", Version: "v1alpha1"}

// AddToScheme registers the kinds in this package.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Token{}, &TokenList{}, &Export{}, &ExportList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
