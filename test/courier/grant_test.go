package courier

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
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

	courier.subtest(t, "each revocation is planned again when the client changes", func(s *space) {
		first := server.credentials(s, time.Hour)
		token := s.oauth2Token("api")
		text := s.awaitText("api", "")
		s.patch(token, `{"spec":{"oauth2":{"audience":"another"}}}`)
		text = s.awaitText("api", text)
		// The second client's token is planned for in the end, and the first client's two no longer are.
		for change, want := range []struct {
			client  *oauthClient
			planned int
		}{{server.register(time.Hour), 2}, {first, 1}} {
			s.must(cluster.Client.Update(s.Context(), want.client.credentials(s)))
			text = s.awaitText("api", text)
			s.eventually("the plans", func() error {
				var replaced []struct{ RevokeAt time.Time }
				secret := s.secret("api")
				err := errors.Join(s.get(secret), json.Unmarshal(secret.Data[".replaced"], &replaced), is(len(replaced), 2+change))
				replaced = slices.DeleteFunc(replaced, func(g struct{ RevokeAt time.Time }) bool { return time.Until(g.RevokeAt) > time.Hour })
				return errors.Join(err, is(len(replaced), want.planned))
			})
		}
	})

	courier.subtest(t, "a withdrawn token is revoked before the same client's next is issued", func(s *space) {
		c := server.credentials(s, time.Hour)
		token := s.oauth2Token("api")
		old := s.awaitText("api", "")
		renamed := c.credentials(s)
		renamed.Name = "renamed"
		create(s, renamed)
		// The pause lets one reconcile see both changes.
		s.patch(token, `{"metadata":{"annotations":{"courier.envshard.dev/paused":"true"}},"spec":{"oauth2":{"credentialsSecret":"renamed"}}}`)
		s.disallow(s.secret("credentials"))
		s.patch(token, `{"metadata":{"annotations":{"courier.envshard.dev/paused":null}}}`)
		successor := server.lookUp(s.awaitText("api", old))
		s.eventually("the revocation", func() error { return is(server.lookUp(old).live(), false) })
		s.must(is(server.lookUp(old).revoked.Before(successor.at), true))
	})

	for _, fault := range []string{"the old are gone", "the old are stale", "the new are mistyped"} {
		courier.subtest(t, "credentials under a new name leave no token when "+fault, func(s *space) {
			c := server.credentials(s, time.Hour)
			token := s.oauth2Token("api")
			text := s.awaitText("api", "")
			if fault == "the old are stale" {
				c.rotateSecret()
			}
			renamed := c.credentials(s)
			if renamed.Name = "renamed"; fault == "the new are mistyped" {
				renamed.StringData["clientSecret"] = "mistyped"
			}
			create(s, renamed)
			s.patch(token, `{"spec":{"oauth2":{"credentialsSecret":"renamed"}}}`)
			if fault != "the new are mistyped" {
				s.awaitText("api", text)
			}
			if fault == "the old are gone" {
				s.delete(s.secret("credentials"))
			}
			s.remove(token)
			s.must(errors.Join(is(c.live(), 0), is(len(s.unrevoked()), 0)))
		})
	}

	courier.subtest(t, "a withdrawal that fails until the same client has a new token is reported", func(s *space) {
		c := server.credentials(s, time.Hour)
		token := s.oauth2Token("api")
		old := s.awaitText("api", "")
		c.answer(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/revoke" {
				unavailable(w, r)
			} else {
				server.provider.ServeHTTP(w, r)
			}
		})
		s.disallow(s.secret("credentials"))
		s.awaitGone(s.secret("api"))
		s.allow(s.secret("credentials"))
		s.awaitText("api", old)
		s.eventually("the report", func() error { return is(len(s.unrevoked()), 1) })
		c.answer(nil)
		s.remove(token)
		s.must(is(c.live(), 0))
	})

	courier.subtest(t, "no token is revoked beside one that is orphaned", func(s *space) {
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
