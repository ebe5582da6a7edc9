package courier

import (
	"errors"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
)

func TestWhatAnIssuerMayDo(t *testing.T) {
	t.Parallel()
	server := newIssuer(t)
	courier := start(t, newEnvironment(), server.flag(), "--export-kinds=service, ConfigMaps")

	// An issuer may revoke a token's whole grant with it, so any revocation puts the current token at risk.
	courier.subtest(t, "no token is revoked beside the current one", func(s *space) {
		c := server.credentials(s, time.Hour)
		token := s.oauth2Token("api")
		text := s.awaitText("api", "")
		undo := s.refuseSecrets()
		s.patch(token, `{"spec":{"oauth2":{"audience":"not-stored"}}}`)
		s.await(token, "Reconciling", "StoreFailed")
		undo()
		// More than the Secret keeps.
		for n := range 18 {
			s.patch(token, `{"spec":{"oauth2":{"audience":"api-%d"}}}`, n)
			s.await(token, "Ready", "Issued")
		}
		secret := s.secret("api")
		s.must(errors.Join(s.get(secret), is(len(c.called("revoke")), 0), is(server.lookUp(text).live(), true)))
		if soon := time.Now().UTC().Format(`"revokeAt":"2006`); strings.Contains(string(secret.Data[".replaced"]), soon) {
			s.Error("a revocation is planned")
		}
		s.remove(token)
		s.must(is(len(c.called("revoke")), 17))
	})

	courier.subtest(t, "nor beside one that is orphaned", func(s *space) {
		c := server.credentials(s, time.Hour)
		token := s.oauth2Token("api")
		text := s.awaitText("api", "")
		s.patch(token, `{"spec":{"oauth2":{"audience":"another"}}}`)
		s.awaitText("api", text)
		s.remove(token, orphan)
		s.must(is(len(c.called("revoke")), 0))
	})

	for name, c := range map[string]struct{ reply, want string }{
		"fewer scopes":  {`"scope":"read hush"`, `it has the scopes ["read"], and lacks ["write"]`},
		"another type":  {`"token_type":"dpop"`, "its type is DPoP, not Bearer"},
		"a made-up one": {`"token_type":"hush"`, "its type is an unknown one"},
		"more scopes":   {`"token_type":"bearer","scope":"write,read admin"`, ""},
	} {
		courier.subtest(t, "the status tells of "+name, func(s *space) {
			client := server.credentials(s, time.Hour)
			client.answer(oddReply(`{"access_token":"%s","expires_in":3600,` + c.reply + `}`))
			token := s.oauth2Token("api", "read", "write")
			if c.want != "" {
				message := s.await(token, "Stalled", "NotAsRequested")
				if !strings.Contains(message, c.want) || strings.Contains(message, "hush") || meta.IsStatusConditionTrue(token.Status.Conditions, "Ready") {
					s.Errorf("the status is %+v, want %q and not Ready", token.Status, c.want)
				}
				s.awaitText("api", "")
				client.answer(nil)
				s.patch(token, `{"spec":{"oauth2":{"audience":"again"}}}`)
			}
			s.await(token, "Ready", "Issued")
		})
	}

	courier.subtest(t, "a kind to export may be named by its plural", func(s *space) {
		s.source("settings", "x")
		s.await(s.export("copy", "v1", "ConfigMap", "settings", "data.value"), "Ready", "Exported")
	})
}
