package format

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Keys are the names that one operator writes on objects.
type Keys struct {
	// Route, Loan and Claim are annotations.
	Route string `json:"route"`
	Loan  string `json:"loan"`
	Claim string `json:"claim"`
	// Holder and Partition are labels.
	Holder    string `json:"holder"`
	Partition string `json:"partition"`

	Finalizer        string   `json:"finalizer"`
	FormerFinalizers []string `json:"formerFinalizers,omitempty"`
}

// domain follows the operator's name in each of its default keys.
const domain = ".envshard.dev/"

// DefaultKeys returns the keys of an operator that configures none.
func DefaultKeys(operator string) Keys {
	prefix := operator + domain
	return Keys{
		Route: prefix + "environment", Loan: prefix + "loan", Claim: prefix + "claim",
		Holder: prefix + "holder", Partition: prefix + "partition", Finalizer: prefix + "finalizer",
	}
}

// Wake returns the annotation whose change tells an object's owner to reconcile it.
func (k *Keys) Wake() string { return k.sibling("wake") }

// Prefix returns what every key of the library's own begins with.
func (k *Keys) Prefix() string { return k.sibling("") }

// IsMark reports whether a label or an annotation is one of the library's. An operator may
// have keys of its own under the same prefix, and a route key of its own is no mark.
func (k *Keys) IsMark(key string) bool {
	name, ok := strings.CutPrefix(key, strings.TrimSuffix(k.Claim, "claim"))
	return ok && slices.Contains([]string{"claim", "holder", "partition", "environment", "loan", "paused", "wake"}, name)
}

// sibling returns another key under the claim's prefix. The Leases do not list such keys.
func (k *Keys) sibling(name string) string { return strings.TrimSuffix(k.Claim, "claim") + name }

// OwnsFinalizer reports whether name is the operator's finalizer, or was.
func (k *Keys) OwnsFinalizer(name string) bool {
	return name == k.Finalizer || slices.Contains(k.FormerFinalizers, name)
}

// WithoutFinalize returns the keys of a kind that has no Finalize. On such a kind only the library's
// own name for the finalizer, and the former ones, are the library's to remove.
func (k *Keys) WithoutFinalize() *Keys {
	without := *k
	without.Finalizer = k.sibling("finalizer")
	return &without
}

// Erased reports whether an object has neither a claim nor a partition label.
func (k *Keys) Erased(object metav1.Object) bool {
	return object.GetAnnotations()[k.Claim] == "" && object.GetLabels()[k.Partition] == ""
}

// Pause returns the annotation that pauses an object.
func (k *Keys) Pause() string { return k.sibling("paused") }
