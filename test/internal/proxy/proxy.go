// Package proxy stands between one process and an API server, on loopback, and
// spoils that process's traffic on request.
package proxy

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/connrotation"
)

// A Proxy speaks HTTP/2 over TLS like the server behind it, so that its client
// multiplexes, and loses, connections as it would in a cluster.
type Proxy struct {
	server   *httptest.Server
	forward  *httputil.ReverseProxy
	upstream *connrotation.Dialer
	life     context.Context
	end      context.CancelFunc

	mu     sync.Mutex
	faults map[*Fault]struct{}
	// healed is closed, and replaced, whenever a fault ends.
	healed chan struct{}
}

// Start serves until [Proxy.Close]. Requests reach the server with the
// credentials of config, and with name as their user agent in its audit log.
func Start(config *rest.Config, name string) (*Proxy, error) {
	target, err := url.Parse(config.Host)
	if err != nil {
		return nil, fmt.Errorf("cannot read the API server's address: %w", err)
	}
	p := &Proxy{
		upstream: connrotation.NewDialer((&net.Dialer{}).DialContext),
		faults:   map[*Fault]struct{}{}, healed: make(chan struct{}),
	}
	config = rest.CopyConfig(config)
	config.Dial = p.upstream.DialContext
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to the API server: %w", err)
	}
	p.life, p.end = context.WithCancel(context.Background())
	silent := log.New(io.Discard, "", 0)
	p.forward = &httputil.ReverseProxy{
		Transport: transport, ErrorLog: silent, ModifyResponse: p.spoil, ErrorHandler: p.hangUp,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Set("User-Agent", name)
		},
	}
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.server.EnableHTTP2, p.server.Config.ErrorLog = true, silent
	p.server.StartTLS()
	return p, nil
}

// WriteKubeconfig writes a kubeconfig that leads to the proxy.
func (p *Proxy) WriteKubeconfig(path string) error {
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"proxy": {Server: p.server.URL, CertificateAuthorityData: authority}},
		Contexts:       map[string]*clientcmdapi.Context{"proxy": {Cluster: "proxy"}},
		CurrentContext: "proxy",
	}, path)
}

// Disconnect breaks the client's connections. It may make new ones.
func (p *Proxy) Disconnect() { p.server.CloseClientConnections() }

// Close ends every request, and stops serving.
func (p *Proxy) Close() {
	p.end()
	p.server.CloseClientConnections()
	p.server.Close()
	p.upstream.CloseAll()
}

// hangUp does what a TCP load balancer does when its backend fails. A 502
// would tell the client more than it could know.
func (p *Proxy) hangUp(_ http.ResponseWriter, request *http.Request, err error) {
	if request.Context().Err() == nil && err != errReplyLost { //nolint:errorlint // It comes straight from spoil.
		go p.Disconnect()
	}
	panic(http.ErrAbortHandler)
}
