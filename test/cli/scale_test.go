package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/harness"
)

// spy puts a proxy between the CLI and the API server, for the headers that the audit log lacks.
func (s *site) spy(see func(*http.Request)) {
	transport, err := rest.TransportFor(s.user)
	harness.Must(s.t, err)
	server, err := url.Parse(s.user.Host)
	harness.Must(s.t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1,
		Rewrite:      func(r *httputil.ProxyRequest) { see(r.In); r.SetURL(server) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})
	s.t.Cleanup(proxy.Close)
	s.user = &rest.Config{Host: proxy.URL}
}

func TestStatusReadsManyObjectsAsMetadataInPages(t *testing.T) {
	s, count := newSite(t), scale(501, 10_000)
	s.forgeEnvironment(s.leaseNamespace, "prod", format.DefaultKeys(s.name))
	var creating errgroup.Group
	creating.SetLimit(4)
	for i := range count {
		creating.Go(func() error { return cluster.Client.Create(t.Context(), s.token(fmt.Sprint("t", i))) })
	}
	harness.Must(t, creating.Wait())

	var pages atomic.Int64
	s.spy(func(r *http.Request) {
		if !strings.Contains(r.URL.Path, "/tokens") {
			return
		}
		pages.Add(1)
		if accept := r.Header.Get("Accept"); !strings.Contains(accept, "as=PartialObjectMetadataList") || r.URL.Query().Get("limit") != "500" {
			t.Errorf("it asked for %s as %s", r.URL, accept)
		}
	})
	cmd, began := s.command("status"), time.Now()
	result := succeed(t, cmd)
	expectWithin(t, fmt.Sprint("status over ", count, " objects"), time.Since(began), time.Minute)
	expectEqual(t, "pages", int(pages.Load()), (count+499)/500)
	expectText(t, result.Stderr, fmt.Sprint("Reading tokens: 500 of ", count))
	// Every one of them has a problem, and that must not flood the screen.
	expectText(t, result.Stdout, fmt.Sprint(count, " objects"), fmt.Sprintf("and %d more, which -o wide lists", count-5))
}
