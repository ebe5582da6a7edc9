// Package credentials backs off from a kubeconfig's credential plugin while it fails.
//
// client-go runs the plugin for every request that finds no valid credential.
// The library retries at a steady pace, to recover promptly from an outage, and
// so would run a failing plugin, which may open a browser, several times a second.
package credentials

import (
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

const firstPause, longestPause = time.Second, 10 * time.Second

// A Backoff is shared by the clients that use one plugin.
type Backoff struct {
	log logr.Logger

	mu sync.Mutex
	// failure is nil while the plugin works. Otherwise every request gets it
	// without being sent, except the first one after retryAt.
	failure error
	pause   time.Duration
	retryAt time.Time
}

// NewBackoff returns one that logs when the plugin begins to fail, and when it works again.
func NewBackoff(log logr.Logger) *Backoff { return &Backoff{log: log} }

// Config returns a config whose clients back off. They cannot upgrade connections,
// as an exec or a port-forward does.
func (b *Backoff) Config(config *rest.Config) *rest.Config {
	if config.ExecProvider == nil {
		return config
	}
	plain, err := rest.TransportFor(config)
	if err != nil {
		return config // Whoever builds a client from it gets the same error.
	}
	// client-go puts a WrapTransport underneath the plugin. To get above it, the
	// outer config has no plugin, and swaps its transport for one that has.
	outer := rest.AnonymousClientConfig(config)
	outer.WrapTransport = func(anonymous http.RoundTripper) http.RoundTripper {
		inner := rest.CopyConfig(config)
		// The client of Leases hangs up through a dialer that it gives the outer config.
		inner.Dial, _ = utilnet.DialerFor(anonymous)
		authenticated, err := rest.TransportFor(inner)
		if err != nil {
			authenticated = plain // A file that the config names has just gone.
		}
		return transport{b, config.ExecProvider.Command, authenticated}
	}
	return outer
}

type transport struct {
	*Backoff
	plugin string
	next   http.RoundTripper
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	retry, err := t.admit()
	if err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	response, err := t.next.RoundTrip(request)
	t.record(retry, err)
	return response, err
}

// admit returns the plugin's last failure if it is too soon to run it again.
func (t transport) admit() (retry bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failure == nil || time.Now().Before(t.retryAt) {
		return false, t.failure
	}
	t.pause = min(2*t.pause, longestPause)
	t.retryAt = time.Now().Add(t.pause)
	return true, nil
}

// record takes the outcome of a request. Only a retry can show that the plugin
// works again: another request may have got its credential before the failure.
func (t transport) record(retry bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// client-go's error has no type.
	switch failed := err != nil && strings.HasPrefix(err.Error(), "getting credentials: "); {
	case failed && t.failure == nil:
		t.failure, t.pause, t.retryAt = err, firstPause, time.Now().Add(firstPause)
		t.log.Error(err, "The kubeconfig's credential plugin fails. Run it by hand to see why, or log in again", "plugin", t.plugin)
	case !failed && retry && t.failure != nil:
		t.failure = nil
		t.log.Info("The kubeconfig's credential plugin works again", "plugin", t.plugin)
	}
}
