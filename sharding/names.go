package sharding

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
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

// ParseName cleans the name of an operator or an environment as people type
// it: letter case and surrounding space do not matter.
func ParseName(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !isLabel(name) {
		return "", fmt.Errorf("%s is not a valid name: use 1 to 63 letters, digits and inner hyphens, as in \"jane-doe\"", quote(text))
	}
	return name, nil
}

// isLabel reports whether s is a DNS label. It runs for every decision, where
// apimachinery's regular expression would be most of the cost.
func isLabel(s string) bool {
	if s == "" || len(s) > 63 || s[0] == '-' || s[len(s)-1] == '-' {
		return false
	}
	for _, c := range []byte(s) {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' {
			return false
		}
	}
	return true
}

// quote makes a user's text safe and short enough for a message.
func quote(text string) string {
	const limit = 80
	if len(text) > limit {
		return fmt.Sprintf("%q... (%d bytes)", text[:limit], len(text))
	}
	return fmt.Sprintf("%q", text)
}

// A Reference is the value of a claim (ENV/TERM) or of a loan (ENV/KEEPER).
type Reference struct {
	Environment, Token string
}

// ParseReference reads a claim or a loan, and reports whether it is well formed.
func ParseReference(value string) (Reference, bool) {
	environment, token, _ := strings.Cut(value, "/")
	if !isLabel(environment) || !isLabel(token) {
		return Reference{}, false
	}
	return Reference{environment, token}, true
}

func (r Reference) String() string { return r.Environment + "/" + r.Token }

// MadeIn reports whether a claim was made by an instance whose Leases are in
// the given namespace.
func (r Reference) MadeIn(leaseNamespace string) bool {
	return namespaceHashOf(r.Token) == hashNamespace(leaseNamespace)
}

// A term is HASH-RANDOM, where HASH is a hash of the Lease namespace. The CLI
// trusts a namespace on the strength of it, so it must be too long for anyone to
// find a second name with the same hash.
const namespaceHashLength = 20

func hashNamespace(leaseNamespace string) string {
	sum := sha256.Sum256([]byte(leaseNamespace))
	return hex.EncodeToString(sum[:namespaceHashLength/2])
}

// namespaceHashOf returns the hash in a term, or "" if it is not a term.
func namespaceHashOf(term string) string {
	if len(term) < namespaceHashLength+2 || term[namespaceHashLength] != '-' {
		return ""
	}
	return term[:namespaceHashLength]
}

// randomToken has 60 bits, for identities and terms that never repeat.
func randomToken() string { return strings.ToLower(rand.Text()[:12]) }

func environmentLease(operator, environment string) string { return operator + "." + environment }

func instanceLease(operator, environment, id string) string {
	return operator + "." + environment + "." + id
}
