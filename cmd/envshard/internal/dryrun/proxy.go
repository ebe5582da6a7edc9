// Package dryrun is the proxy through which a shadow reaches the cluster. It
// passes reads on, turns each write into a server-side dry run, refuses what has
// none, and records what the writes would have done. Later reads and writes see that.
package dryrun

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/keymutex"

	"envshard.dev/envshard/cmd/envshard/internal/mask"
	"envshard.dev/envshard/internal/shadowapi"
)

const serverName = "localhost"

// A Proxy serves one shadow, on the loopback address.
type Proxy struct {
	*Session
	// URL is where it listens.
	URL string
	// Secrets has the values of the Secrets that have passed through.
	Secrets mask.Values

	upstream    upstream
	objectLocks keymutex.KeyMutex
	server      *http.Server
	certificate []byte
	// token keeps other users of this machine from acting with our credentials.
	token string
}

// Start starts a proxy to an API server. It must be closed.
func Start(server *url.URL, transport http.RoundTripper, session *Session) (*Proxy, error) {
	// client-go sends a token only over TLS.
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	certificate, err := cert.NewSelfSignedCACert(cert.Config{CommonName: serverName, NotBefore: time.Now().Add(-time.Hour)}, key)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("cannot listen on the loopback address: %w", err)
	}
	p := &Proxy{Session: session, URL: "https://" + listener.Addr().String(), certificate: certificate.Raw, token: rand.Text()}
	p.upstream, p.objectLocks = upstream{server: server, transport: transport, secrets: &p.Secrets}, keymutex.NewHashed(256)
	p.server = &http.Server{
		Handler: p, ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate.Raw}, PrivateKey: key}}},
	}
	go func() { _ = p.server.ServeTLS(listener, "", "") }() // If it fails, the shadow says so.
	return p, nil
}

// Close ends every request, and with them the shadow.
func (p *Proxy) Close() { _ = p.server.Close() }

// Kubeconfig leads to the proxy, and nowhere else. Its context has the given
// name, so that a command line which names that one works.
func (p *Proxy) Kubeconfig(context, namespace string) clientcmdapi.Config {
	name := cmp.Or(context, shadowapi.Environment)
	return clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: p.token}},
		Clusters: map[string]*clientcmdapi.Cluster{name: {
			Server: p.URL, TLSServerName: serverName,
			CertificateAuthorityData: pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: p.certificate}),
		}},
	}
}

// requestParser is the API server's own, so that the two cannot read a request differently.
var requestParser = apirequest.RequestInfoFactory{
	APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api"),
}

// safeSubresources are known to honour a dry run, and to change nothing when they
// are read. Others need not: a TokenRequest gives a real token, and exec is a GET.
var safeSubresources = []string{"", "status", "scale", "log", "eviction", "finalize", "approval", "resize", "ephemeralcontainers"}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+p.token)) != 1 {
		failure(apierrors.NewUnauthorized(`this is the proxy of "envshard diff", which serves only its command`)).send(w)
		return
	}
	r.Header.Del("Authorization")
	if r.URL.Path == shadowapi.HelloPath || r.URL.Path == shadowapi.ReportPath {
		p.serveMessage(w, r)
		return
	}
	info, err := requestParser.NewRequestInfo(r)
	if err != nil || path.Clean(r.URL.Path) != cmp.Or(strings.TrimSuffix(r.URL.Path, "/"), "/") {
		failure(apierrors.NewBadRequest("the path is not a clean one")).send(w)
		return
	}
	p.serveAPI(w, &request{RequestInfo: *info, http: r})
}

func (p *Proxy) serveAPI(w http.ResponseWriter, r *request) {
	reads := r.http.Method == http.MethodGet || r.http.Method == http.MethodHead
	// An operator may check its CRDs and its permissions before it makes its manager.
	if r.IsResourceRequest && !r.isReview() && !p.greeted() {
		if r.Verb != "get" {
			p.fail(errSilent(r))
		}
		refusal(errSilent(r).Error()).send(w)
		return
	}
	r.reconcile = r.http.Header.Get(shadowapi.ReconcileHeader)
	r.http.Header.Del(shadowapi.ReconcileHeader)
	var reason string
	switch {
	case !slices.Contains(safeSubresources, r.Subresource):
		reason = fmt.Sprintf("%s/%s has no dry run", r.Resource, r.Subresource)
	case r.Verb == "proxy", r.http.Header.Get("Upgrade") != "", !reads && !r.IsResourceRequest:
		reason = fmt.Sprintf("%s %s has no dry run", r.http.Method, r.Path)
	case !reads:
		reason = p.upstream.doubtDryRun(r, p.Groups)
	}
	switch {
	case reason != "":
		answer := refusal(reason)
		p.ledger.noteOutcome(r, answer)
		answer.send(w)
	case !reads:
		p.write(r).send(w)
	default:
		if answer, answered := p.ledger.read(&p.upstream, r); answered {
			answer.send(w)
		} else {
			p.upstream.forward(w, r)
		}
	}
}

func (p *Proxy) write(r *request) reply {
	if err := r.readBody(); err != nil {
		return failure(apierrors.NewBadRequest(err.Error()))
	}
	if r.isSecret() {
		sent, _ := asJSON(r.contentType, r.body) // What cannot be read here, the server cannot quote.
		p.Secrets.Learn(sent)
	}
	// An unchanged operator raises Events too, so they are no difference.
	if r.isReview() || r.isEvent() || r.isDryRunAlready() {
		return p.upstream.sendAsIs(r)
	}
	answer := writer{r, &p.ledger, &p.upstream, p.objectLocks}.write()
	if answer.ok() && r.Name != "" {
		answer.header.Add(shadowapi.WroteHeader, r.Name)
	}
	p.ledger.noteOutcome(r, answer)
	return answer
}
