package credentials

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestPausesDoubleUntilThePluginWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs []int
		var messages int
		start, failure := time.Now(), errors.New("getting credentials: exec: executable login failed with exit code 1")
		backoff := NewBackoff(funcr.New(func(_, _ string) { messages++ }, funcr.Options{}))
		client := transport{backoff, "login", transportFunc(func(*http.Request) (*http.Response, error) {
			runs = append(runs, int(time.Since(start).Seconds()))
			return nil, failure
		})}
		requestEverySecond := func(until time.Duration) {
			for ; time.Since(start) < until; time.Sleep(time.Second) {
				if response, err := client.RoundTrip(&http.Request{}); err == nil {
					response.Body.Close()
					t.Fatal("a request succeeded")
				}
			}
		}
		requestEverySecond(35 * time.Second)
		// Any other error means that the plugin gave a credential.
		failure = errors.New("connection refused")
		requestEverySecond(38 * time.Second)
		if want := []int{0, 1, 3, 7, 15, 25, 35, 36, 37}; !slices.Equal(runs, want) || messages != 2 {
			t.Errorf("ran at seconds %v with %d messages; want %v with 2", runs, messages, want)
		}
	})
}

func TestAClientKeepsItsDialerAndGetsThePluginsToken(t *testing.T) {
	tokens := make(chan string, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { tokens <- r.Header.Get("Authorization") }))
	defer server.Close()
	const version = "client.authentication.k8s.io/v1"
	config := new(Backoff).Config(&rest.Config{
		Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true},
		ExecProvider: &clientcmdapi.ExecConfig{
			APIVersion: version, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
			Command: "echo", Args: []string{`{"apiVersion":"` + version + `","kind":"ExecCredential","status":{"token":"t"}}`},
		},
	})
	var dialed atomic.Bool
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		dialed.Store(true)
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	response, err := client.Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if token := <-tokens; token != "Bearer t" || !dialed.Load() {
		t.Errorf("the server saw %q; the dialer was used: %t", token, dialed.Load())
	}
}
