package courier

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/courier/internal/issuer"
)

// The Secret is the record that outlives an instance. It tells the next
// owner when to refresh and what to revoke.
const (
	tokenKey = "token"
	// recordAnnotation describes the token, without its text.
	recordAnnotation = "courier.envshard.dev/record"
	// replacedKey lists the tokens that await revocation, if there are any. The
	// dot hides it in a mounted directory.
	replacedKey = ".replaced"
)

// A record describes one token.
type record struct {
	// Checksum is of the token's text, and shows when that has been edited.
	Checksum string `json:"checksum"`
	// Inputs is a hash of all that the token was made from.
	Inputs string `json:"inputs"`
	// Issuer is a hash of the account, or of the OAuth2 server and client.
	Issuer string    `json:"issuer"`
	Issued time.Time `json:"issued"`
	Expiry time.Time `json:"expiry"`
	// Assumed is set if the issuer named no expiry, so that the token may outlive it.
	Assumed bool `json:"assumed,omitempty"`
	// Credentials names the Secret that an OAuth2 token was issued with.
	Credentials string `json:"credentials,omitempty"`
	// Shortfall says how the token differs from what was asked for, if it does.
	// The checksum leaves it out, so that a release without it reads the record too.
	Shortfall string `json:"shortfall,omitempty"`
}

// A grant is one token that courier answers for.
type grant struct {
	record
	Text string `json:"text"`
	// RevokeAt is set once the token has been replaced or withdrawn.
	RevokeAt time.Time `json:"revokeAt"`

	// The rest is known only to this instance.

	// client is what can still revoke the token once its credentials Secret has
	// been rewritten for another client.
	client *issuer.Credentials
	// failures counts failed revocations. The next waits until retryAt.
	failures int
	retryAt  time.Time
	lastErr  error
}

func (g *grant) expired(now time.Time) bool { return !g.Assumed && !now.Before(g.Expiry) }

// A holding is every token of one Token. It lives in the token cache, and is
// changed only by that Token's reconciles, which never overlap.
type holding struct {
	// current belongs under the Secret's key "token". It may be nil.
	current *grant
	// retired await revocation, oldest first.
	retired []*grant
	// settled has the checksums of tokens that need no more revoking, for as
	// long as the Secret may still list them.
	settled []string
	// boundTo is the Secret whose deletion ends a ServiceAccount's current token.
	boundTo types.UID
	// copied is what the revocation copy was last known to have.
	copied copyVersion
}

// readHolding skips whatever in the Secret has been edited.
func readHolding(secret *corev1.Secret) *holding {
	h := &holding{}
	if secret == nil {
		return h
	}
	h.boundTo = secret.UID
	current := &grant{Text: string(secret.Data[tokenKey])}
	if json.Unmarshal([]byte(secret.Annotations[recordAnnotation]), &current.record) == nil && current.intact() {
		h.current = current
	}
	if json.Unmarshal(secret.Data[replacedKey], &h.retired) != nil {
		h.retired = nil
	}
	h.retired = slices.DeleteFunc(h.retired, func(g *grant) bool { return g == nil || !g.intact() })
	return h
}

// checksum covers the record too, so that an edited expiry is not believed.
func (g *grant) checksum() string {
	return hash(g.Text, g.Inputs, g.Issuer, g.Credentials, fmt.Sprint(g.Issued.UnixNano(), g.Expiry.UnixNano(), g.Assumed))
}

func (g *grant) intact() bool { return g.Text != "" && g.Checksum == g.checksum() }

// content is what the Secret should have. There must be a current token.
func (h *holding) content() (data map[string][]byte, annotation string) {
	// These types hold nothing that json cannot encode.
	data = map[string][]byte{tokenKey: []byte(h.current.Text)}
	if len(h.retired) > 0 {
		data[replacedKey], _ = json.Marshal(h.retired)
	}
	record, _ := json.Marshal(h.current.record)
	return data, string(record)
}

func (h *holding) fill(secret *corev1.Secret) {
	data, annotation := h.content()
	secret.Data = data
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, recordAnnotation, annotation)
}

func (h *holding) storedIn(secret *corev1.Secret) bool {
	if secret == nil || h.current == nil {
		return false
	}
	data, annotation := h.content()
	return secret.Annotations[recordAnnotation] == annotation && maps.EqualFunc(secret.Data, data, bytes.Equal)
}

func (h *holding) all() []*grant {
	if h.current == nil {
		return h.retired
	}
	return append(slices.Clone(h.retired), h.current)
}

// retire schedules a revocation, or brings it forward. A ServiceAccount's token
// has none: it ends with its Secret.
func (h *holding) retire(g *grant, at time.Time) {
	if g == nil || g.Credentials == "" {
		return
	}
	g.RevokeAt = sooner(g.RevokeAt, at.UTC())
	if !slices.Contains(h.retired, g) {
		h.retired = append(h.retired, g)
	}
}

// absorb retires the tokens in other that h does not know, which it is about to
// overwrite.
func (h *holding) absorb(other *holding, at time.Time) {
	for _, g := range other.all() {
		if !slices.Contains(h.settled, g.Checksum) && !slices.ContainsFunc(h.all(), g.same) {
			h.retire(g, at)
		}
	}
}

func (g *grant) same(other *grant) bool { return g.Text == other.Text }

func hash(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:16])
}
