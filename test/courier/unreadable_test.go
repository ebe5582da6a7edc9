package courier

import (
	"errors"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/proxy"
)

// In these a Secret's write fails, and courier cannot look what became of it.
func TestATokenWhoseSecretCannotBeReadBack(t *testing.T) {
	t.Parallel()
	server, environment := newIssuer(t), newEnvironment()
	network, err := proxy.Start(cluster.As(t, environment, "couriers"), "courier")
	harness.Must(t, err)
	t.Cleanup(network.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	harness.Must(t, network.WriteKubeconfig(kubeconfig))
	courier := start(t, environment, server.flag(), "--kubeconfig="+kubeconfig, "--revoke-replaced-after=1h")

	secrets := func(s *space) string { return "/api/v1/namespaces/" + s.name + "/secrets" }
	blind := func(s *space, c *oauthClient) (heal func()) {
		return network.Inject(proxy.Fault{Cut: true, Traffic: func(r *http.Request) bool {
			return r.URL.Path == secrets(s)+"/api" && len(c.issued()) > 0
		}})
	}

	courier.subtest(t, "stays valid if the reply was lost", func(s *space) {
		c := server.credentials(s, time.Hour)
		healReads := blind(s, c)
		healWrites := network.Inject(proxy.Fault{LoseReplies: true, Traffic: func(r *http.Request) bool { return r.URL.Path == secrets(s) }})
		token := s.oauth2Token("api")
		s.await(token, "Reconciling", "StoreFailed")
		s.must(is(server.lookUp(s.awaitText("api", "")).live(), true))

		healWrites()
		healReads()
		s.await(token, "Ready", "Issued")
		s.remove(token)
		s.must(errors.Join(is(c.live(), 0), is(len(s.unrevoked()), 0)))
	})

	courier.subtest(t, "is revoked if the write was refused", func(s *space) {
		c := server.credentials(s, time.Hour)
		s.refuseSecrets()
		defer blind(s, c)()
		s.await(s.oauth2Token("api"), "Reconciling", "StoreFailed")
		s.must(errors.Join(is(c.issued()[0].live(), false), is(len(s.unrevoked()), 0)))
	})
}
