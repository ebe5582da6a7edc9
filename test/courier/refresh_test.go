package courier

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

// oddReply fills the body's one %s with a new token.
func oddReply(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if body[0] != '{' {
			w.Header().Set("Content-Type", "application/x-www-form-urlencoded")
		}
		_, _ = fmt.Fprintf(w, body, rand.Text())
	}
}

func TestRefresh(t *testing.T) {
	t.Parallel()
	server := newIssuer(t)
	courier := start(t, newEnvironment(), server.flag(), "--workers=1", "--revoke-replaced-after=0s")

	for name, body := range map[string]string{
		"quoted":       `{"access_token":"%s","expires_in":"2"}`,
		"form-encoded": `access_token=%s&expires_in=2`,
	} {
		courier.subtest(t, "follows an expiry that is "+name, func(s *space) {
			c := server.credentials(s, 0)
			c.answer(oddReply(body))
			token := s.oauth2Token("api")
			s.awaitText("api", s.awaitText("api", s.awaitText("api", "")))
			s.remove(token)
			calls := c.called("token")
			if mean := calls[len(calls)-1].Sub(calls[0]) / time.Duration(len(calls)-1); mean < 500*time.Millisecond {
				s.Errorf("%d calls, %s apart", len(calls), mean)
			}
		})
	}

	for name, body := range map[string]string{
		"zero":     `{"access_token":"%s","expires_in":0}`,
		"negative": `{"access_token":"%s","expires_in":-1}`,
		"absent":   `{"access_token":"%s"}`,
	} {
		courier.subtest(t, "assumes five minutes for an expiry that is "+name, func(s *space) {
			c := server.credentials(s, 0)
			c.answer(oddReply(body))
			token := s.oauth2Token("api")
			s.await(token, "Ready", "Issued")
			if lifetime := token.Status.ExpirationTimestamp.Sub(c.called("token")[0]); lifetime < 4*time.Minute || lifetime > 5*time.Minute {
				s.Errorf("the token is given %s", lifetime)
			}
			harness.Consistently(s.T, "one call", quietPeriod, func() error { return is(len(c.called("token")), 1) })
		})
	}

	courier.subtest(t, "serves a valid token while the issuer fails", func(s *space) {
		c := server.credentials(s, 20*time.Second)
		token := s.oauth2Token("api")
		text := s.awaitText("api", "")
		c.answer(unavailable)
		s.await(token, "Reconciling", "IssueFailed")
		ready := meta.IsStatusConditionTrue(token.Status.Conditions, "Ready")
		if !ready && time.Now().Before(token.Status.ExpirationTimestamp.Time) {
			s.Errorf("the token is valid, and the status is %+v", token.Status)
		}
		s.must(is(s.awaitText("api", ""), text))
		c.answer(nil)
		s.awaitText("api", text)
	})

	courier.subtest(t, "does not revoke a token that the issuer hands out again", func(s *space) {
		c := server.credentials(s, 0)
		c.answer(oddReply(`{"access_token":"same","expires_in":2,"id":"%s"}`))
		token := s.oauth2Token("api")
		s.eventually("three calls", func() error { return is(len(c.called("token")) >= 3, true) })
		s.must(is(len(c.called("revoke")), 0))
		s.remove(token)
	})

	courier.subtest(t, "gives a JWT no more time for being handed out again", func(s *space) {
		c := server.credentials(s, 0)
		// The reply's Date stands still, as if the whole reply came from a cache.
		answer := cachedJWT(time.Unix(4600, 0))
		c.answer(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Date", time.Unix(1000, 0).UTC().Format(http.TimeFormat))
			answer(w, r)
		})
		token := s.oauth2Token("api", "read")
		stored := func() (record struct{ Issued, Expiry time.Time }) {
			s.await(token, "Ready", "Issued")
			secret := s.secret("api")
			s.must(s.get(secret))
			s.must(json.Unmarshal([]byte(secret.Annotations["courier.envshard.dev/record"]), &record))
			return record
		}
		first := stored()
		s.patch(token, `{"spec":{"oauth2":{"scopes":["write"]}}}`)
		if second := stored(); !second.Issued.After(first.Issued) || !second.Expiry.Equal(first.Expiry) {
			s.Errorf("it was stored as %+v, and then as %+v", first, second)
		}
	})
}

func TestARateLimitedIssuerIsLeftAloneAndHoldsNoWorker(t *testing.T) {
	t.Parallel()
	count := scale(20, 200)
	server := newIssuer(t)
	courier := start(t, newEnvironment(), server.flag(), "--workers=1")
	s := newSpace(t, courier.environment)

	// Each Token gets a token for six seconds, and then a 429 for an hour.
	var mu sync.Mutex
	calls := map[string][]time.Time{}
	server.credentials(s, 0).answer(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		name := r.PostFormValue("scope")
		if calls[name] = append(calls[name], time.Now()); len(calls[name]) == 1 {
			oddReply(`{"access_token":"%s","expires_in":6}`)(w, r)
			return
		}
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	var tokens []*v1alpha1.Token
	for n := range count {
		tokens = append(tokens, s.oauth2Token(fmt.Sprint("api-", n), fmt.Sprint(n)))
	}
	for _, token := range tokens {
		if message := s.await(token, "Reconciling", "IssueFailed"); !strings.Contains(message, "429") {
			t.Fatalf("the message is %q", message)
		}
		s.awaitText(token.Name, "")
		s.patch(token, `{"metadata":{"annotations":{"poke":"1"}}}`)
	}

	// The one worker has been through those pokes by the time it gets to this.
	s.account("builder")
	s.await(s.accountToken("ci", "builder"), "Ready", "Issued")

	mu.Lock()
	defer mu.Unlock()
	var ages []time.Duration
	for name, times := range calls {
		s.must(is(fmt.Sprint(name, " made ", len(times)), name+" made 2"))
		ages = append(ages, times[1].Sub(times[0]))
	}
	s.must(errors.Join(is(len(ages), count), is(slices.Max(ages)-slices.Min(ages) > 300*time.Millisecond, true)))
	t.Logf("%d tokens for 6s were refreshed at ages from %s to %s", count, slices.Min(ages), slices.Max(ages))
}
