package courier

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

// reviewed returns the user that the API server takes a token for, or "".
func (s *space) reviewed(text string, audiences ...string) string {
	s.Helper()
	return create(s, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: text, Audiences: audiences}}).Status.User.Username
}

// awaitRefused waits, because the server remembers a good token for ten seconds.
func (s *space) awaitRefused(text string, audiences ...string) {
	s.Helper()
	s.eventually("the token to be refused", func() error { return is(s.reviewed(text, audiences...), "") })
}

func (s *space) expectWrites(resource string, verbs ...string) {
	s.Helper()
	for i, write := range cluster.ExpectWrites(s.T, s.writes(resource), len(verbs)) {
		if write.Verb != verbs[i] || !write.Succeeded() {
			s.Errorf("write %d is %s, want a %s that succeeds", i+1, write, verbs[i])
		}
	}
}

func TestServiceAccountToken(t *testing.T) {
	t.Parallel()
	courier := start(t, newEnvironment())

	courier.subtest(t, "is accepted until the Token is deleted", func(s *space) {
		s.account("builder")
		token := create(s, &v1alpha1.Token{ObjectMeta: s.meta("ci"), Spec: v1alpha1.TokenSpec{
			SecretName:     "ci-token",
			ServiceAccount: &v1alpha1.ServiceAccountSource{Name: "builder", Audiences: []string{"vault"}, ExpirationSeconds: 86400},
		}})
		s.await(token, "Ready", "Issued")
		text := s.awaitText("ci-token", "")
		s.must(is(s.reviewed(text, "vault"), "system:serviceaccount:"+s.name+":builder"))
		s.must(is(s.reviewed(text, "another"), ""))
		if left := time.Until(token.Status.ExpirationTimestamp.Time); left < time.Hour || left > 2*time.Hour {
			s.Errorf("the status gives the token %s, and the server granted two hours", left)
		}
		secret := s.secret("ci-token")
		s.must(s.get(secret))
		if len(secret.Data) != 1 || !metav1.IsControlledBy(secret, token) || secret.Labels["app.kubernetes.io/managed-by"] != "courier" {
			s.Errorf("the Secret has %d keys and the metadata %+v", len(secret.Data), secret.ObjectMeta)
		}

		table := harness.Output(s.T, cluster.Command(s.T, cluster.Config(), harness.Tool(s.T, "kubectl"), "get", "tokens", "--no-headers", "-n", s.name))
		if want := []string{"ci", "True", "Issued", s.environment, token.Status.ExpirationTimestamp.UTC().Format(time.RFC3339)}; !slices.Equal(strings.Fields(table)[:5], want) {
			s.Errorf("kubectl shows %q, want %q", table, want)
		}

		s.remove(token)
		s.awaitRefused(text, "vault")
		s.expectWrites("secrets", "create", "update", "delete")
		s.expectWrites("serviceaccounts/token", "create")
		s.expectWrites("tokens/status", "patch")
	})

	courier.subtest(t, "has its Secret put right", func(s *space) {
		s.account("builder")
		s.await(s.accountToken("ci", "builder"), "Ready", "Issued")
		text := s.awaitText("ci", "")

		s.patch(s.secret("ci"), `{"stringData":{"token":"edited"},"metadata":{"labels":{"team":"a"}}}`)
		s.must(is(s.awaitText("ci", "edited"), text))
		secret := s.secret("ci")
		s.must(errors.Join(s.get(secret), is(secret.Labels["team"], "a")))

		s.delete(secret)
		text = s.awaitText("ci", text)
		s.must(is(s.reviewed(text) != "", true))

		s.patch(s.secret("ci"), `{"stringData":{"token":"edited"},"immutable":true}`)
		s.must(is(s.reviewed(s.awaitText("ci", "edited")) != "", true))
	})

	courier.subtest(t, "keeps its Secret when that loses its label", func(s *space) {
		s.account("builder")
		s.await(s.accountToken("ci", "builder"), "Ready", "Issued")
		text := s.awaitText("ci", "")
		s.patch(s.secret("ci"), `{"metadata":{"labels":{"app.kubernetes.io/managed-by":null}}}`)
		s.awaitLabelRestored(s.secret("ci"))
		s.must(is(s.awaitText("ci", ""), text))
		s.expectWrites("secrets", "create", "update", "patch")
	})

	courier.subtest(t, "needs the account's consent", func(s *space) {
		token := s.accountToken("ci", "builder")
		s.await(token, "Stalled", "SourceNotFound")
		account := create(s, &corev1.ServiceAccount{ObjectMeta: s.meta("builder")})
		s.await(token, "Stalled", "SourceNotAllowed")
		s.expectWrites("secrets")
		s.expectWrites("serviceaccounts/token")

		s.allow(account)
		s.await(token, "Ready", "Issued")
		s.must(is(len(token.Status.Conditions), 1))
		text := s.awaitText("ci", "")

		s.patch(token, `{"spec":{"suspend":true}}`) // which must not get round the withdrawal
		s.disallow(account)
		s.await(token, "Stalled", "SourceNotAllowed")
		s.awaitGone(s.secret("ci"))
		s.awaitRefused(text)
	})

	courier.subtest(t, "ends when the Token names another account", func(s *space) {
		s.account("builder")
		s.account("deployer")
		token := s.accountToken("ci", "builder")
		old := s.awaitText("ci", "")
		s.patch(token, `{"spec":{"serviceAccount":{"name":"deployer"}}}`)
		s.must(is(s.reviewed(s.awaitText("ci", old)), "system:serviceaccount:"+s.name+":deployer"))
		s.awaitRefused(old)

		s.patch(token, `{"spec":{"suspend":true,"serviceAccount":{"name":"builder"}}}`)
		s.awaitGone(s.secret("ci"))
	})

	courier.subtest(t, "is cleaned up although suspended", func(s *space) {
		s.account("builder")
		token := s.accountToken("ci", "builder")
		s.await(token, "Ready", "Issued")
		s.patch(token, `{"spec":{"suspend":true,"serviceAccount":{"audiences":["changed"]}}}`)
		s.await(token, "Ready", "Suspended")
		s.must(is(slices.Contains(token.Finalizers, "courier.envshard.dev/finalizer"), true))
		s.remove(token)
		s.expectWrites("secrets", "create", "update", "delete")
	})

	courier.subtest(t, "leaves a stranger's Secret alone", func(s *space) {
		s.account("builder")
		theirs := create(s, &corev1.Secret{ObjectMeta: s.meta("ci"), StringData: map[string]string{"token": "theirs"}})
		// This one has courier's label, and another controller.
		create(s, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
			Namespace: s.name, Name: "lookalike", Labels: map[string]string{"app.kubernetes.io/managed-by": "courier"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Secret", Name: "ci", UID: theirs.UID, Controller: new(true)}},
		}})
		token, second := s.accountToken("ci", "builder"), s.accountToken("lookalike", "builder")
		s.await(token, "Stalled", "NameTaken")
		s.await(second, "Stalled", "NameTaken")
		s.remove(second)
		s.expectWrites("secrets")

		s.delete(theirs)
		s.await(token, "Ready", "Issued")
	})
}

// awaitLabelRestored also waits for the Event that reports it.
func (s *space) awaitLabelRestored(child client.Object) {
	s.Helper()
	s.eventually("the label to be restored", func() error {
		child.SetLabels(nil)
		return errors.Join(s.get(child), is(child.GetLabels()["app.kubernetes.io/managed-by"], "courier"))
	})
	s.eventually("a Warning about the label", func() error {
		var events corev1.EventList
		s.must(cluster.Client.List(s.Context(), &events, client.InNamespace(s.name), client.MatchingFields{"type": "Warning"}))
		return is(slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Reason, "Label") }), true)
	})
}
