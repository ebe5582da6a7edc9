package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Status is what both kinds report, in the form that kstatus reads.
type Status struct {
	// ObservedGeneration is the generation that the conditions describe. It is
	// -1 before the first reconcile, so that a new object does not look current.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions has Ready, and beside it Reconciling while courier is retrying
	// or Stalled while it waits for someone to fix something.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
