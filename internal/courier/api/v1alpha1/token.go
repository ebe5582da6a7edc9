package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// A Token keeps a short-lived token fresh in a Secret, under the key "token".
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=courier
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Environment",type=string,JSONPath=`.metadata.labels.courier\.envshard\.dev/holder`
// +kubebuilder:printcolumn:name="Expires",type=string,JSONPath=`.status.expirationTimestamp`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:validation:XValidation:rule="(has(self.spec.secretName) ? self.spec.secretName : self.metadata.name) == (has(oldSelf.spec.secretName) ? oldSelf.spec.secretName : self.metadata.name)",fieldPath=".spec.secretName",message="secretName cannot be changed: create another Token"
type Token struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec TokenSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status TokenStatus `json:"status,omitzero"`
}

// TokenSpec says where a token comes from and where it goes.
//
// +kubebuilder:validation:XValidation:rule="has(self.serviceAccount) != has(self.oauth2)",message="set exactly one of serviceAccount and oauth2"
// +kubebuilder:validation:XValidation:rule="has(self.oauth2) == has(oldSelf.oauth2)",message="the choice between serviceAccount and oauth2 cannot be changed: create another Token"
type TokenSpec struct {
	// SecretName names the Secret to create. It defaults to the Token's name
	// and cannot be changed.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +optional
	SecretName string `json:"secretName,omitempty"`

	// Suspend stops refreshing. Withdrawal and the cleanup on deletion go on.
	// +optional
	Suspend bool `json:"suspend,omitempty"`

	// ServiceAccount gets the token from the TokenRequest API.
	// +optional
	ServiceAccount *ServiceAccountSource `json:"serviceAccount,omitempty"`

	// OAuth2 gets the token by the client credentials grant.
	// +optional
	OAuth2 *OAuth2Source `json:"oauth2,omitempty"`
}

// A ServiceAccountSource asks for a ServiceAccount's token, bound to the Secret.
type ServiceAccountSource struct {
	// Name is a ServiceAccount in the Token's namespace that has the label
	// courier.envshard.dev/allow=true.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`

	// Audiences are the token's intended recipients. The default is the API server.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=1024
	// +listType=atomic
	// +optional
	Audiences []string `json:"audiences,omitempty"`

	// ExpirationSeconds is the lifetime to ask for. The server may grant less.
	// +kubebuilder:validation:Minimum=600
	// +kubebuilder:validation:Maximum=4294967296
	// +kubebuilder:default=3600
	// +optional
	ExpirationSeconds int64 `json:"expirationSeconds,omitempty"`
}

// An OAuth2Source asks an authorization server for an access token.
type OAuth2Source struct {
	// CredentialsSecret is a Secret in the Token's namespace that has the label
	// courier.envshard.dev/allow=true and the keys clientID, clientSecret,
	// tokenURL and, optionally, revocationURL.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	CredentialsSecret string `json:"credentialsSecret"`

	// Scopes are the scopes to ask for, one to an item.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=1024
	// +kubebuilder:validation:items:Pattern=`^[!#-\[\]-~]+$`
	// +listType=atomic
	// +optional
	Scopes []string `json:"scopes,omitempty"`

	// Audience is sent as the parameter "audience".
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	Audience string `json:"audience,omitempty"`

	// Resource is sent as the parameter "resource" (RFC 8707). It is usually
	// the URL of the service that the token is for.
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	Resource string `json:"resource,omitempty"`
}

// TokenStatus reports on a Token. It never holds the token's text.
type TokenStatus struct {
	Status `json:",inline"`

	// ExpirationTimestamp is when the token runs out.
	// +optional
	ExpirationTimestamp *metav1.Time `json:"expirationTimestamp,omitempty"`
}

// TokenList is a list of Tokens.
//
// +kubebuilder:object:root=true
type TokenList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Token `json:"items"`
}
