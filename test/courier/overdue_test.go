package courier

import (
	"testing"
	"time"
)

func TestATokenThatMissesItsRefreshIsCountedByItsOwner(t *testing.T) {
	t.Parallel()
	const overdue, expiring, expired = "courier_overdue_tokens", `state="expiring"`, `state="expired"`
	server := newIssuer(t)
	first, second := start(t, newEnvironment(), server.flag()), start(t, newEnvironment(), server.flag())
	s := newSpace(t, first.environment)
	const lifetime = 20 * time.Second
	c := server.credentials(s, lifetime)
	s.account("builder")
	s.await(s.accountToken("healthy", "builder"), "Ready", "Issued")
	token := s.oauth2Token("api")
	s.await(token, "Ready", "Issued")
	expiry := token.Status.ExpirationTimestamp.Time

	t.Log("The refresh fails. The Token counts for the last fifth of the lifetime, and after it.")
	c.answer(unavailable)
	first.awaitMetric(t, 1, overdue, expiring)
	if left := time.Until(expiry); left > lifetime/5 {
		t.Errorf("it counts with %s of %s left", left, lifetime)
	}
	first.awaitMetric(t, 1, overdue, expired)
	s.must(is(first.metric(t, overdue), 1))

	t.Log("It does not count while it is suspended.")
	s.patch(token, `{"spec":{"suspend":true}}`)
	first.awaitMetric(t, 0, overdue)
	s.patch(token, `{"spec":{"suspend":false}}`)
	first.awaitMetric(t, 1, overdue)

	t.Log("The count moves with it.")
	s.route(second.environment)
	second.awaitMetric(t, 1, overdue, expired)
	first.awaitMetric(t, 0, overdue)

	t.Log("A new token ends it.")
	old := s.awaitText("api", "")
	c.answer(nil)
	s.awaitText("api", old)
	c.answer(unavailable)
	second.awaitMetric(t, 0, overdue)

	t.Log("So does a deletion.")
	second.awaitMetric(t, 1, overdue, expired)
	s.remove(token)
	s.must(is(second.metric(t, overdue), 0))
}
