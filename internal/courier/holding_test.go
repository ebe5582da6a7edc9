package courier

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// stored is a Secret as this version writes it. Every later one must read it,
// or an upgrade would replace every token and revoke none.
func stored() *corev1.Secret {
	secret := &corev1.Secret{Data: map[string][]byte{
		"token": []byte("new"),
		".replaced": []byte(`[{"checksum":"2d5e6106e0c4b389caf6ed077569ced7","inputs":"i","issuer":"s","issued":"2030-01-01T00:00:00Z","expiry":"2030-01-01T01:00:00Z",` +
			`"assumed":true,"credentials":"c","text":"old","revokeAt":"2030-01-01T00:42:00Z"}]`),
	}}
	secret.Annotations = map[string]string{
		"courier.envshard.dev/record": `{"checksum":"8a928d36bf6c59b68dcb6e0d1b3cae4a","inputs":"i","issuer":"s","issued":"2030-01-01T00:40:00.5Z","expiry":"2030-01-01T01:40:00.5Z","credentials":"c"}`,
	}
	return secret
}

func TestReadsAndWritesTheStoredFormat(t *testing.T) {
	h := readHolding(stored())
	if h.current == nil || h.current.Text != "new" || len(h.retired) != 1 || h.retired[0].RevokeAt.Minute() != 42 || !h.storedIn(stored()) {
		t.Errorf("got %+v", h)
	}
}

func TestBelievesNothingThatWasEdited(t *testing.T) {
	for name, edit := range map[string]func(*corev1.Secret){
		"text":      func(s *corev1.Secret) { s.Data[tokenKey] = []byte("edited") },
		"no record": func(s *corev1.Secret) { s.Annotations = nil },
		"expiry": func(s *corev1.Secret) {
			s.Annotations[recordAnnotation] = strings.Replace(s.Annotations[recordAnnotation], `"expiry":"2030`, `"expiry":"2099`, 1)
		},
	} {
		secret := stored()
		edit(secret)
		if h := readHolding(secret); h.current != nil || len(h.retired) != 1 {
			t.Errorf("%s: got %+v", name, h)
		}
	}
	for _, replaced := range []string{"", "null", "[null]", "[{}]", `[{"text":"x"}]`, "{", "[1]"} {
		secret := stored()
		secret.Data[replacedKey] = []byte(replaced)
		if h := readHolding(secret); h.current == nil || len(h.retired) != 0 || h.storedIn(secret) {
			t.Errorf("%q: got %+v", replaced, h)
		}
	}
}

func TestAbsorbsOnlyTokensThatAreNeitherKnownNorSettled(t *testing.T) {
	other := readHolding(stored())
	h := &holding{settled: []string{other.retired[0].Checksum}}
	for range 2 {
		h.absorb(readHolding(stored()), time.Now())
	}
	if len(h.retired) != 1 || h.retired[0].Text != "new" {
		t.Errorf("got %+v", h.retired)
	}
}
