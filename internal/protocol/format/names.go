package format

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// ParseName cleans the name of an operator or an environment as people type
// it: letter case and surrounding space do not matter.
func ParseName(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !IsLabel(name) {
		return "", fmt.Errorf("%s is not a valid name: use 1 to 63 letters, digits and inner hyphens, as in \"jane-doe\"", Quote(text))
	}
	return name, nil
}

// IsLabel reports whether s is a DNS label. It runs for every decision, where
// apimachinery's regular expression would be most of the cost.
func IsLabel(s string) bool {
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

// Quote makes a user's text safe and short enough for a message.
func Quote(text string) string {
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
	if !IsLabel(environment) || !IsLabel(token) {
		return Reference{}, false
	}
	return Reference{environment, token}, true
}

func (r Reference) String() string { return r.Environment + "/" + r.Token }

// MadeIn reports whether a claim was made by an instance whose Leases are in
// the given namespace.
func (r Reference) MadeIn(leaseNamespace string) bool {
	return NamespaceHashOf(r.Token) == HashNamespace(leaseNamespace)
}

// A term is HASH-RANDOM, where HASH is a hash of the Lease namespace. The CLI
// trusts a namespace on the strength of it, so it must be too long for anyone to
// find a second name with the same hash.
const namespaceHashLength = 20

// HashNamespace returns what every term begins with that is made in a Lease namespace.
func HashNamespace(leaseNamespace string) string {
	sum := sha256.Sum256([]byte(leaseNamespace))
	return hex.EncodeToString(sum[:namespaceHashLength/2])
}

// NamespaceHashOf returns the hash in a term, or "" if it is not a term.
func NamespaceHashOf(term string) string {
	if len(term) < namespaceHashLength+2 || term[namespaceHashLength] != '-' {
		return ""
	}
	return term[:namespaceHashLength]
}

// RandomToken has 60 bits, for identities and terms that never repeat.
func RandomToken() string { return strings.ToLower(rand.Text()[:12]) }

// EnvironmentLeaseName names the Lease that has an [EnvironmentRecord].
func EnvironmentLeaseName(operator, environment string) string { return operator + "." + environment }

// InstanceLeaseName names the Lease that has an [InstanceRecord].
func InstanceLeaseName(operator, environment, id string) string {
	return operator + "." + environment + "." + id
}

// CanaryLeaseName has more dots than an instance's Lease, so that it cannot be taken for one.
func CanaryLeaseName(operator string) string { return operator + ".canary.envshard.dev" }

// PausesLeaseName has more dots for the same reason.
func PausesLeaseName(operator string) string { return operator + ".pauses.envshard.dev" }
