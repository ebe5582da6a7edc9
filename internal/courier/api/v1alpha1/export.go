package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// An Export copies fields of another object in its namespace into a ConfigMap,
// and keeps them current.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=courier
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Environment",type=string,JSONPath=`.metadata.labels.courier\.envshard\.dev/holder`
// +kubebuilder:printcolumn:name="Kind",type=string,JSONPath=`.spec.source.kind`
// +kubebuilder:printcolumn:name="Source",type=string,JSONPath=`.spec.source.name`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:validation:XValidation:rule="(has(self.spec.configMapName) ? self.spec.configMapName : self.metadata.name) == (has(oldSelf.spec.configMapName) ? oldSelf.spec.configMapName : self.metadata.name)",fieldPath=".spec.configMapName",message="configMapName cannot be changed: create another Export"
type Export struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ExportSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status Status `json:"status,omitzero"`
}

// ExportSpec says what to copy, and where to.
type ExportSpec struct {
	// Source is the object to read. It needs the label
	// courier.envshard.dev/allow=true, and a kind that is in courier's
	// --export-kinds. A Secret is never read.
	Source ExportSource `json:"source"`

	// Values maps each key of the ConfigMap to an expression in kubectl's
	// JSONPath. The braces are optional.
	// +kubebuilder:validation:MinProperties=1
	// +kubebuilder:validation:MaxProperties=128
	// +kubebuilder:validation:XValidation:rule="self.all(key, key.matches('^[-._a-zA-Z0-9]{1,253}$') && key != '.' && !key.startsWith('..'))",message="each key must be a ConfigMap key: letters, digits, '-', '_' and '.'"
	Values map[string]string `json:"values"`

	// ConfigMapName names the ConfigMap to create. It defaults to the Export's
	// name and cannot be changed.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +optional
	ConfigMapName string `json:"configMapName,omitempty"`
}

// An ExportSource names an object in the Export's namespace.
type ExportSource struct {
	// APIVersion is the source's apiVersion, such as "v1" or "apps/v1".
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[a-z]([-a-z0-9]*[a-z0-9])?$`
	APIVersion string `json:"apiVersion"`

	// Kind is the source's kind, such as "Service".
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z][-A-Za-z0-9]*$`
	Kind string `json:"kind"`

	// Name is the source's name.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^\.{0,2}[^./%][^/%]*$`
	Name string `json:"name"`
}

// ExportList is a list of Exports.
//
// +kubebuilder:object:root=true
type ExportList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Export `json:"items"`
}
