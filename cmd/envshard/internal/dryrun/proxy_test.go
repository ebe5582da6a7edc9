package dryrun

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"envshard.dev/envshard/internal/shadowapi"
)

// These tests are of what the proxy sends, so a recorder stands for the API
// server. What a real one makes of it is tested with the whole command.
type rig struct {
	t      *testing.T
	proxy  *Proxy
	client *http.Client

	mu   sync.Mutex
	sent []string
}

func newRig(t *testing.T, handler http.HandlerFunc) *rig {
	r := &rig{t: t}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sent = append(r.sent, strings.TrimSpace(fmt.Sprintf("%s %s %s%s", request.Method, request.RequestURI, body, request.Header.Get("Authorization"))))
		handler(w, request)
	}))
	t.Cleanup(server.Close)
	// Some clusters are served below a path.
	address, err := url.Parse(server.URL + "/prefix")
	r.must(err)
	r.proxy, err = Start(address, http.DefaultTransport, &Session{Operator: "app", Groups: []string{"own.example.com"}})
	r.must(err)
	t.Cleanup(r.proxy.Close)
	config, err := clientcmd.NewDefaultClientConfig(r.proxy.Kubeconfig("", ""), nil).ClientConfig()
	r.must(err)
	r.client, err = rest.HTTPClientFor(config)
	r.must(err)
	return r
}

func answerEmpty(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) greet() { r.must(r.proxy.greet(shadowapi.Hello{Operator: "app", Allowed: true})) }

// expect makes a request, given as "METHOD PATH BODY", and checks its reply and all that reached the server.
func (r *rig) expect(line string, header http.Header, code int, want ...string) {
	r.t.Helper()
	words := append(strings.SplitN(line, " ", 3), "")
	request, err := http.NewRequest(words[0], r.proxy.URL+words[1], strings.NewReader(words[2]))
	r.must(err)
	if header != nil {
		request.Header = header
	}
	response, err := r.client.Do(request)
	r.must(err)
	r.must(response.Body.Close())
	r.mu.Lock()
	defer r.mu.Unlock()
	if response.StatusCode != code || !slices.Equal(r.sent, want) {
		r.t.Errorf("%s: got %d and sent %q, want %d and %q", line, response.StatusCode, r.sent, code, want)
	}
	r.sent = nil
}

func TestOnlyTheCommandIsServed(t *testing.T) {
	r := newRig(t, answerEmpty)
	r.greet()
	for _, line := range []string{"GET /version", "GET /api/v1/secrets", "POST " + shadowapi.HelloPath + " {}"} {
		r.expect(line, http.Header{"Authorization": {"Bearer another"}}, http.StatusUnauthorized)
	}
	r.expect("GET /api/v1/pods", nil, http.StatusOK, "GET /prefix/api/v1/pods")
}

func TestNoObjectIsServedBeforeTheOptIn(t *testing.T) {
	r := newRig(t, answerEmpty)
	const review = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
	r.expect("GET /apis/apps/v1", nil, http.StatusOK, "GET /prefix/apis/apps/v1")
	r.expect("POST "+review+" {}", nil, http.StatusOK, "POST /prefix"+review+"?dryRun=All {}")
	r.expect("GET /api/v1/namespaces/a", nil, http.StatusForbidden)
	r.must(r.proxy.Progress().Err)
	r.expect("GET /api/v1/pods?watch=true", nil, http.StatusForbidden)
	if r.proxy.Progress().Err == nil {
		t.Error("a build that watches without a hello is not stopped")
	}
}

func TestWhatHasNoDryRunIsNotSent(t *testing.T) {
	r := newRig(t, answerEmpty)
	r.greet()
	const pod = "/api/v1/namespaces/a/pods/b"
	for _, line := range []string{
		"GET " + pod + "/exec", "POST " + pod + "/attach", "GET " + pod + "/portforward", "GET " + pod + "/proxy/reset", "GET /api/v1/proxy/nodes/a",
		"POST /api/v1/namespaces/a/serviceaccounts/b/token {}", "PUT /debug/flags/v 9",
	} {
		r.expect(line, nil, http.StatusForbidden)
	}
	r.expect("GET "+pod+"/status/../exec", nil, http.StatusBadRequest)
	r.expect("DELETE /api/v1/namespaces/a/events/b unreadable", nil, http.StatusForbidden)
	r.expect("DELETE /api/v1/namespaces/a/events/b?dryRun= {}", nil, http.StatusOK, `DELETE /prefix/api/v1/namespaces/a/events/b?dryRun=All {"dryRun":["All"]}`)
}

func TestAnAggregatedAPIGetsNoWrite(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, request *http.Request) {
		switch _, service, _ := strings.Cut(request.URL.Path, "/apiservices/v1."); service {
		case "aggregated.example.com":
			fmt.Fprint(w, `{"spec":{"service":{"name":"api"}}}`)
		case "own.example.com", "hidden.example.com":
			w.WriteHeader(http.StatusForbidden)
		default:
			answerEmpty(w, request)
		}
	})
	r.greet()
	for group, passes := range map[string]bool{"custom": true, "own": true, "aggregated": false, "hidden": false} {
		path, lookUp := "/apis/"+group+".example.com/v1/things", "GET /prefix/apis/apiregistration.k8s.io/v1/apiservices/v1."+group+".example.com"
		if passes {
			r.expect("POST "+path+" {}", nil, http.StatusOK, lookUp, "POST /prefix"+path+"?dryRun=All {}")
		} else {
			r.expect("POST "+path+" {}", nil, http.StatusForbidden, lookUp)
		}
	}
}

func TestProductionsWriteIsNotTakenForTheShadows(t *testing.T) {
	// Production writes between the first read and the first dry run.
	replies := []string{"1", "2", "2", "2"}
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"metadata":{"resourceVersion":%q},"data":{"repliesLeft":%d}}`, replies[0], len(replies))
		replies = replies[1:]
	})
	r.greet()
	const path = "/api/v1/namespaces/a/configmaps/b"
	read, write := "GET /prefix"+path, "PATCH /prefix"+path+"?dryRun=All {}"
	r.expect("PATCH "+path+" {}", nil, http.StatusOK, read, write, read, write)
	if got := r.proxy.Record().Reconciles[0].Changes[0].Before.GetResourceVersion(); got != "2" {
		t.Errorf("the dry run is compared with version %s", got)
	}
}
