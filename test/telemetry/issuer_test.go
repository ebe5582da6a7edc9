//go:build monitoring

package telemetry

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

// An issuer is a bad OAuth2 server. At /once it gives one short token, and at /never it does not answer.
type issuer struct {
	t   *testing.T
	url string
	// hanging counts the calls of /never.
	hanging atomic.Int32
}

func startIssuer(t *testing.T) *issuer {
	i, mux := &issuer{t: t}, http.NewServeMux()
	var given atomic.Bool
	mux.HandleFunc("/once", func(w http.ResponseWriter, _ *http.Request) {
		if given.Swap(true) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"access_token":"the-only-one","expires_in":15}`)
	})
	mux.HandleFunc("/never", func(http.ResponseWriter, *http.Request) {
		i.hanging.Add(1)
		<-t.Context().Done()
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	i.url = server.URL
	return i
}

func (i *issuer) flag() string { return "--allow-issuer=" + i.url }

// token creates credentials for one of the issuer's paths, and returns a Token that would use them.
func (i *issuer) token(namespace, path, environment string) *v1alpha1.Token {
	cluster.Create(i.t, &corev1.Secret{ObjectMeta: allowed(namespace, path+"-credentials"), StringData: map[string]string{
		"clientID": "id", "clientSecret": "secret", "tokenURL": i.url + "/" + path,
	}})
	object := token(namespace, path)
	object.Annotations = map[string]string{"courier.envshard.dev/environment": environment}
	object.Spec = v1alpha1.TokenSpec{OAuth2: &v1alpha1.OAuth2Source{CredentialsSecret: path + "-credentials"}}
	return object
}

// A fragileCourier is the one replica of the environment "fragile". It has a user of
// its own, because a process that is killed does not export the spans of its last writes.
type fragileCourier struct {
	t                  *testing.T
	issuer             *issuer
	namespace, address string
	process            *harness.Process
	log                harness.TerminationLog
}

func startFragileCourier(t *testing.T, namespace string, issuer *issuer) *fragileCourier {
	f := &fragileCourier{t: t, issuer: issuer, namespace: namespace, address: harness.FreeAddress(t)}
	f.start()
	return f
}

func (f *fragileCourier) start() {
	t := f.t
	f.log = harness.NewTerminationLog(t, &cluster, f.namespace)
	f.process = harness.Spawn(t, "fragile", cluster.Command(t, cluster.AsAdmin(t, "fragile"), cluster.Build(t, harness.Courier),
		"--environment=fragile", "--lease-namespace", f.namespace, "--crash-note", f.log.Path, f.issuer.flag(),
		"--metrics-bind-address", f.address, "--metrics-secure=false", "--health-probe-bind-address=0"))
	f.process.AwaitLog("Partitions assigned")
}

// crashTwice kills it, and then its successor, in the reconcile of one Token.
func (f *fragileCourier) crashTwice() {
	cluster.Create(f.t, f.issuer.token(f.namespace, "never", "fragile"))
	for crashes := range int32(2) {
		harness.Eventually(f.t, "courier waits for the issuer", func() error { return equal(f.issuer.hanging.Load() > crashes, true) })
		f.process.Kill()
		f.process.ExitCode()
		f.log.Report()
		f.start()
	}
}
