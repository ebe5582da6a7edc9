package courier

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

func TestANewOwnerTakesOverTheTokensInPlace(t *testing.T) {
	t.Parallel()
	server := newIssuer(t)
	flags := []string{server.flag(), "--revoke-replaced-after=1h"}
	first := start(t, newEnvironment(), flags...)
	s := newSpace(t, first.environment)
	c := server.credentials(s, 2*time.Hour)
	s.account("builder")
	const pairs = 8
	var tokens []*v1alpha1.Token
	for n := range pairs {
		tokens = append(tokens, s.oauth2Token(fmt.Sprint("api-", n)), s.accountToken(fmt.Sprint("ci-", n), "builder"))
	}
	for _, token := range tokens {
		s.await(token, "Ready", "Issued")
	}
	// This leaves a replaced token, which only the Secret can tell the next owner of.
	old := s.awaitText("api-0", "")
	s.patch(tokens[0], `{"spec":{"oauth2":{"scopes":["more"]}}}`)
	s.awaitText("api-0", old)
	s.await(tokens[0], "Ready", "Issued")
	since := time.Now()

	// A cache hit for each Token shows that its new owner has been through it.
	const hits, hit = "envshard_token_cache_requests_total", `result="hit"`
	reconciled := func(i *instance, least int) {
		s.eventually("the Tokens to be reconciled", func() error {
			return is(min(i.metric(t, "envshard_token_cache_entries"), i.metric(t, hits, hit)) >= least, true)
		})
	}
	joined := start(t, first.environment, flags...)
	reconciled(joined, 1)
	first.Terminate()
	reconciled(joined, len(tokens))
	laptop := start(t, newEnvironment(), flags...)
	s.route(laptop.environment)
	reconciled(laptop, len(tokens))
	joined.awaitMetric(t, 0, "envshard_token_cache_entries")
	joined.awaitMetric(t, 0, "envshard_informer_pool_informers")

	s.must(is(len(c.called("token")), pairs+1))
	for _, resource := range []string{"secrets", "serviceaccounts/token", "tokens/status"} {
		filter := s.writes(resource)
		filter.Since = since
		cluster.ExpectWrites(t, filter, 0)
	}

	s.must(is(c.live(), pairs+1))
	for _, token := range tokens {
		s.remove(token)
	}
	s.must(errors.Join(is(c.live(), 0), is(len(s.unrevoked()), 0)))
}

func TestWhatHappenedWhileNobodyRanIsPutRight(t *testing.T) {
	t.Parallel()
	server := newIssuer(t)
	courier := start(t, newEnvironment(), server.flag())
	s := newSpace(t, courier.environment)
	server.credentials(s, time.Hour)
	s.account("builder")
	account := s.account("withdrawn")
	for _, token := range []*v1alpha1.Token{
		s.oauth2Token("lost"), s.oauth2Token("deleted"), s.accountToken("edited", "builder"), s.accountToken("unlabelled", "builder"), s.accountToken("withdrawn", "withdrawn"),
	} {
		s.await(token, "Ready", "Issued")
	}
	courier.Terminate()

	lost, deleted := s.awaitText("lost", ""), s.awaitText("deleted", "")
	var secrets corev1.SecretList
	s.must(cluster.Client.List(t.Context(), &secrets, client.InNamespace(s.name)))
	for _, secret := range secrets.Items {
		if string(secret.Data["token"]) == lost { // its revocation copy too
			s.delete(&secret)
		}
	}
	s.delete(s.secret("deleted"))
	s.patch(s.secret("edited"), `{"stringData":{"token":"edited"}}`)
	s.patch(s.secret("unlabelled"), `{"metadata":{"labels":{"app.kubernetes.io/managed-by":null}}}`)
	s.disallow(account)
	start(t, courier.environment, server.flag(), "--revoke-replaced-after=0s")

	s.awaitText("deleted", deleted)
	s.eventually("the deleted Secret's token to be revoked", func() error { return is(server.lookUp(deleted).live(), false) })
	s.awaitText("lost", "")
	s.expectUnrevoked("no instance remembers it")
	s.must(is(s.reviewed(s.awaitText("edited", "edited")) != "", true))
	s.awaitLabelRestored(s.secret("unlabelled"))
	s.awaitGone(s.secret("withdrawn"))
}

func TestNothingIsLeftAfterManyObjects(t *testing.T) {
	t.Parallel()
	const perSpace = 10
	server := newIssuer(t)
	prod, laptop := newEnvironment(), newEnvironment()
	instances := []*instance{start(t, prod, server.flag()), start(t, prod, server.flag()), start(t, laptop, server.flag())}
	total := func(name string, instances ...*instance) (n int) {
		for _, i := range instances {
			n += i.metric(t, name)
		}
		return n
	}
	var goroutines []int
	for _, i := range instances {
		goroutines = append(goroutines, i.settledGoroutines(t))
	}

	count := scale(20, 1000)
	var spaces []*space
	var clients []*oauthClient
	for range count / perSpace {
		s := newSpace(t, prod)
		spaces, clients = append(spaces, s), append(clients, server.credentials(s, 2*time.Hour))
		s.account("builder")
		s.source("settings", "x")
		var objects []client.Object
		for n := range perSpace {
			if name := fmt.Sprint("token-", n); n%2 == 0 {
				objects = append(objects, s.oauth2Token(name))
			} else {
				objects = append(objects, s.accountToken(name, "builder"))
			}
			s.export(fmt.Sprint("export-", n), "v1", "ConfigMap", "settings", "data.value")
		}
		for n, token := range objects {
			s.await(token, "Ready", "Issued")
			s.awaitValue(fmt.Sprint("export-", n), "x")
		}
	}
	s := spaces[0]
	s.must(errors.Join(is(total("envshard_token_cache_entries", instances...), count), is(total("envshard_informer_pool_watches", instances...), 2*count)))
	busy := total("go_goroutines", instances...)

	for n, s := range spaces {
		s.route(laptop)
		instances[2].awaitMetric(t, 2*perSpace*(n+1), "envshard_informer_pool_watches")
	}
	instances[0].awaitEmpty(t, goroutines[0])
	instances[1].awaitEmpty(t, goroutines[1])

	for n, s := range spaces {
		s.must(cluster.Client.DeleteAllOf(t.Context(), &v1alpha1.Token{}, client.InNamespace(s.name)))
		s.must(cluster.Client.DeleteAllOf(t.Context(), &v1alpha1.Export{}, client.InNamespace(s.name)))
		s.eventually("the Tokens to go", func() error {
			var left v1alpha1.TokenList
			return errors.Join(cluster.Client.List(t.Context(), &left, client.InNamespace(s.name)), is(len(left.Items), 0))
		})
		s.must(errors.Join(is(len(clients[n].issued()), perSpace/2), is(clients[n].live(), 0)))
	}
	for n, i := range instances {
		i.awaitEmpty(t, goroutines[n])
	}
	t.Logf("%d Tokens and %[1]d Exports; goroutines in all three: %d at first, %d when busy, %d at the end",
		count, goroutines[0]+goroutines[1]+goroutines[2], busy, total("go_goroutines", instances...))
}
