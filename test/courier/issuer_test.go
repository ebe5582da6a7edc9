package courier

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
	corev1 "k8s.io/api/core/v1"

	"envshard.dev/envshard/test/internal/harness"
)

// An issuer is a zitadel/oidc authorization server on loopback. The library
// speaks the protocol, and this type is its database.
type issuer struct {
	op.Storage // nil: the other grants are not used
	url        string
	provider   *op.Provider

	mu      sync.Mutex
	clients map[string]*oauthClient
	tokens  map[string]*issued
}

type oauthClient struct {
	op.Client // nil, as above
	issuer    *issuer

	id       string
	lifetime time.Duration
	// The rest is guarded by the issuer's lock.
	secret string
	// odd, if set, answers in the library's place.
	odd   http.HandlerFunc
	calls []call
}

type call struct {
	path string
	at   time.Time
}

type issued struct {
	client              *oauthClient
	scopes              []string
	at, expiry, revoked time.Time
}

func newIssuer(t *testing.T) *issuer {
	i := &issuer{clients: map[string]*oauthClient{}, tokens: map[string]*issued{}}
	server := httptest.NewServer(i)
	t.Cleanup(server.Close)
	i.url = server.URL
	config := &op.Config{AuthMethodPost: true}
	_, _ = rand.Read(config.CryptoKey[:])
	var err error
	i.provider, err = op.NewProvider(config, i, op.StaticIssuer(i.url), op.WithAllowInsecure())
	harness.Must(t, err)
	return i
}

func (i *issuer) flag() string { return "--allow-issuer=" + i.url }

func (i *issuer) register(lifetime time.Duration) *oauthClient {
	i.mu.Lock()
	defer i.mu.Unlock()
	c := &oauthClient{issuer: i, id: "client/" + rand.Text(), secret: "p@ss +" + rand.Text(), lifetime: lifetime}
	i.clients[c.id] = c
	return c
}

// credentials registers a client, and stores it as "echo" would.
func (i *issuer) credentials(s *space, lifetime time.Duration) *oauthClient {
	c := i.register(lifetime)
	create(s, c.credentials(s))
	return c
}

func (c *oauthClient) credentials(s *space) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: s.allowed("credentials"), StringData: map[string]string{
		"clientID": c.id + "\n", "clientSecret": c.secret + "\n",
		"tokenURL": c.issuer.url + "/oauth/token\n", "revocationURL": c.issuer.url + "/revoke\n",
	}}
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, _, _ := r.BasicAuth()
	if id, _ = url.QueryUnescape(id); id == "" {
		id = r.PostFormValue("client_id")
	}
	var handler http.Handler = i.provider
	i.mu.Lock()
	if c := i.clients[id]; c != nil {
		c.calls = append(c.calls, call{r.URL.Path, time.Now()})
		if c.odd != nil {
			handler = c.odd
		}
	}
	i.mu.Unlock()
	handler.ServeHTTP(w, r)
}

func (c *oauthClient) answer(odd http.HandlerFunc) {
	c.issuer.mu.Lock()
	defer c.issuer.mu.Unlock()
	c.odd = odd
}

func (c *oauthClient) rotateSecret() {
	c.issuer.mu.Lock()
	defer c.issuer.mu.Unlock()
	c.secret = rand.Text()
}

// called returns the times of the client's requests to "token" or "revoke".
func (c *oauthClient) called(endpoint string) (times []time.Time) {
	c.issuer.mu.Lock()
	defer c.issuer.mu.Unlock()
	for _, call := range c.calls {
		if strings.HasSuffix(call.path, endpoint) {
			times = append(times, call.at)
		}
	}
	return times
}

// issued returns the client's tokens, oldest first.
func (c *oauthClient) issued() (tokens []issued) {
	c.issuer.mu.Lock()
	defer c.issuer.mu.Unlock()
	for _, token := range c.issuer.tokens {
		if token.client == c {
			tokens = append(tokens, *token)
		}
	}
	slices.SortFunc(tokens, func(a, b issued) int { return a.at.Compare(b.at) })
	return tokens
}

func (t issued) live() bool { return t.revoked.IsZero() && time.Now().Before(t.expiry) }

func (c *oauthClient) live() int {
	return len(slices.DeleteFunc(c.issued(), func(t issued) bool { return !t.live() }))
}

// lookUp returns the zero value for a token that the issuer does not know.
func (i *issuer) lookUp(text string) issued {
	plain, _ := i.provider.Crypto().Decrypt(text)
	id, _, _ := strings.Cut(plain, ":")
	i.mu.Lock()
	defer i.mu.Unlock()
	if token := i.tokens[id]; token != nil {
		return *token
	}
	return issued{}
}

// What follows is what the library asks of its storage.

func (c *oauthClient) GetID() string                     { return c.id }
func (*oauthClient) AuthMethod() oidc.AuthMethod         { return oidc.AuthMethodBasic }
func (*oauthClient) AccessTokenType() op.AccessTokenType { return op.AccessTokenTypeBearer }
func (*oauthClient) ClockSkew() time.Duration            { return 0 }
func (*oauthClient) GrantTypes() []oidc.GrantType {
	return []oidc.GrantType{oidc.GrantTypeClientCredentials}
}

func (i *issuer) GetClientByClientID(_ context.Context, id string) (op.Client, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if c := i.clients[id]; c != nil {
		return c, nil
	}
	return nil, errors.New("no such client")
}

func (i *issuer) ClientCredentials(_ context.Context, id, secret string) (op.Client, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if c := i.clients[id]; c != nil && c.secret == secret {
		return c, nil
	}
	return nil, errors.New("wrong client or secret")
}

func (i *issuer) AuthorizeClientIDSecret(ctx context.Context, id, secret string) error {
	_, err := i.ClientCredentials(ctx, id, secret)
	return err
}

func (*issuer) ClientCredentialsTokenRequest(_ context.Context, id string, scopes []string) (op.TokenRequest, error) {
	return &oidc.JWTTokenRequest{Subject: id, Scopes: scopes}, nil
}

func (i *issuer) CreateAccessToken(_ context.Context, request op.TokenRequest) (string, time.Time, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	c, id := i.clients[request.GetSubject()], rand.Text()
	// The library rounds expires_in down.
	i.tokens[id] = &issued{client: c, scopes: request.GetScopes(), at: time.Now(), expiry: time.Now().Add(c.lifetime + 900*time.Millisecond)}
	return id, i.tokens[id].expiry, nil
}

func (i *issuer) RevokeToken(_ context.Context, id, _, clientID string) *oidc.Error {
	i.mu.Lock()
	defer i.mu.Unlock()
	switch token := i.tokens[id]; {
	case token == nil:
	case token.client.id != clientID:
		return oidc.ErrInvalidClient()
	case token.revoked.IsZero():
		token.revoked = time.Now()
	}
	return nil
}
