package courier

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

// cachedJWT answers with one token, and an expires_in that never counts down.
func cachedJWT(expiry time.Time) http.HandlerFunc {
	claims := fmt.Appendf(nil, `{"iat":%d,"exp":%d}`, expiry.Add(-time.Hour).Unix(), expiry.Unix())
	return oddReply(`{"access_token":"e30.` + base64.RawURLEncoding.EncodeToString(claims) + `.unsigned","expires_in":3600,"id":"%s"}`)
}

// oneToken gives every caller the same token, and accepts its revocation.
func oneToken() http.HandlerFunc {
	return oddReply(`{"access_token":"` + rand.String(20) + `","expires_in":3600,"id":"%s"}`)
}

func TestAnIssuerThatAnswersFromItsCache(t *testing.T) {
	t.Parallel()
	server := newIssuer(t)
	flags := []string{server.flag(), "--revoke-replaced-after=0s"}
	courier := start(t, newEnvironment(), flags...)

	courier.subtest(t, "gives a JWT only the time that it has left", func(s *space) {
		c, expiry := server.credentials(s, 0), time.Now().Add(10*time.Minute)
		c.answer(cachedJWT(expiry))
		token := s.oauth2Token("api")
		s.await(token, "Ready", "Issued")
		if got := token.Status.ExpirationTimestamp; got.After(expiry) {
			s.Errorf("the token ends at %s, and the status says %s", expiry, got)
		}
	})

	courier.subtest(t, "is asked again if its JWT has expired", func(s *space) {
		c := server.credentials(s, time.Hour)
		c.answer(cachedJWT(time.Now().Add(-time.Minute)))
		token := s.oauth2Token("api")
		s.must(is(strings.Contains(s.await(token, "Reconciling", "IssueFailed"), "expired"), true))
		c.answer(nil)
		s.must(is(server.lookUp(s.awaitText("api", "")).live(), true))
	})

	// share makes two Tokens that have one token.
	share := func(s, other *space) (c *oauthClient, first, second *v1alpha1.Token) {
		c = server.credentials(s, time.Hour)
		c.answer(oneToken())
		if other != s {
			create(other, c.credentials(other))
		}
		first, second = s.oauth2Token("first"), other.oauth2Token("second")
		s.await(first, "Ready", "Issued")
		other.await(second, "Ready", "Issued")
		return c, first, second
	}
	revocations := func(c *oauthClient) int { return len(c.called("revoke")) }
	awaitRevoked := func(s *space, c *oauthClient) {
		s.eventually("the revocation", func() error { return is(revocations(c) > 0, true) })
	}

	courier.subtest(t, "has a shared token revoked by the last Token to go, wherever that is", func(s *space) {
		other := newSpace(s.T, start(s.T, newEnvironment(), flags...).environment)
		c, first, second := share(s, other)
		s.remove(first)
		s.must(errors.Join(is(revocations(c), 0), is(len(s.unrevoked()), 0)))
		other.remove(second)
		s.must(is(revocations(c), 1))
	})

	courier.subtest(t, "has a shared token revoked by the last Token to replace it", func(s *space) {
		c, first, second := share(s, s)
		c.answer(oneToken())
		s.patch(first, `{"spec":{"oauth2":{"scopes":["more"]}}}`)
		s.await(first, "Ready", "Issued")
		s.must(is(revocations(c), 0))
		s.patch(second, `{"spec":{"oauth2":{"scopes":["more"]}}}`)
		awaitRevoked(s, c)
	})

	courier.subtest(t, "has a shared token revoked if its Tokens go together", func(s *space) {
		c, first, second := share(s, s)
		s.delete(first)
		s.remove(second)
		awaitRevoked(s, c)
	})

	courier.subtest(t, "has a shared token revoked if the credentials lose their label", func(s *space) {
		c, _, _ := share(s, s)
		s.disallow(s.secret("credentials"))
		awaitRevoked(s, c)
	})

	courier.subtest(t, "keeps a shared token that one Token cannot store", func(s *space) {
		c, _, _ := share(s, s)
		s.refuseSecrets()
		s.await(s.oauth2Token("third"), "Reconciling", "StoreFailed")
		s.must(is(revocations(c), 0))
	})

	courier.subtest(t, "may call a token invalid that is revoked already", func(s *space) {
		c := server.credentials(s, time.Hour)
		token := s.oauth2Token("api")
		s.await(token, "Ready", "Issued")
		c.answer(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"error":"invalid_token"}`, http.StatusBadRequest)
		})
		s.remove(token)
		s.must(is(len(s.unrevoked()), 0))
	})
}
