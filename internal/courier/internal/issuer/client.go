// Package issuer talks to OAuth2 authorization servers, and trusts them little.
//
// Whoever writes a credentials Secret chooses the URL, and the server may echo
// a secret in any part of its reply. So a Client calls only allowed URLs,
// follows no redirect, bounds each reply, and returns errors that contain no
// text of the server's.
package issuer

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

const (
	replyTimeout = 10 * time.Second
	maxReplySize = 32 << 10
)

// A Client gets and revokes access tokens. It is safe for concurrent use.
type Client struct {
	allowed []location
	http    *http.Client
}

// NewClient returns a client that calls only URLs under those allowed.
func NewClient(allowed []string) (*Client, error) {
	locations, err := parseAllowlist(allowed)
	if err != nil {
		return nil, err
	}
	return &Client{allowed: locations, http: &http.Client{
		Timeout:       replyTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: boundedTransport{&http.Transport{
			Proxy:                  http.ProxyFromEnvironment,
			MaxResponseHeaderBytes: maxReplySize,
			// net/http logs whatever arrives on an idle connection.
			DisableKeepAlives: true,
		}},
	}}, nil
}

// Check returns an [ErrNotAllowed] unless both of the URLs may be called. A
// token that could not be revoked later is better not asked for.
func (c *Client) Check(credentials Credentials) error {
	if err := c.check("tokenURL", credentials.TokenURL); err != nil || credentials.RevocationURL == "" {
		return err
	}
	return c.check("revocationURL", credentials.RevocationURL)
}

// A Token is an access token.
type Token struct {
	Text string
	// Lifetime counts from when the request was sent. It is 0 if unknown.
	Lifetime time.Duration
	// Shortfall is a clause that says how the token falls short of the request, or is empty.
	Shortfall string
}

// A Request says what a token is for. Empty fields are not sent.
type Request struct {
	Scopes             []string
	Audience, Resource string
}

// Issue gets a token by the client credentials grant (RFC 6749, section 4.4).
func (c *Client) Issue(ctx context.Context, credentials Credentials, request Request) (Token, error) {
	if err := c.Check(credentials); err != nil {
		return Token{}, err
	}
	var token *oauth2.Token
	recorder, caller := &headerRecorder{next: c.http.Transport}, *c.http
	caller.Transport = recorder
	err := authenticate(func(style oauth2.AuthStyle) (err error) {
		config := clientcredentials.Config{
			ClientID:       credentials.ClientID,
			ClientSecret:   credentials.ClientSecret,
			TokenURL:       credentials.TokenURL,
			Scopes:         request.Scopes,
			AuthStyle:      style,
			EndpointParams: url.Values{},
		}
		for key, value := range map[string]string{"audience": request.Audience, "resource": request.Resource} {
			if value != "" {
				config.EndpointParams.Set(key, value)
			}
		}
		token, err = config.Token(context.WithValue(ctx, oauth2.HTTPClient, &caller))
		return censor(err)
	})
	if err != nil {
		return Token{}, err
	}
	left, err := lifetime(token, recorder.header)
	if err != nil {
		return Token{}, err
	}
	return Token{Text: token.AccessToken, Lifetime: left, Shortfall: shortfall(token, request)}, nil
}

// Revoke revokes an access token (RFC 7009).
func (c *Client) Revoke(ctx context.Context, credentials Credentials, token string) error {
	if err := c.check("revocationURL", credentials.RevocationURL); err != nil {
		return err
	}
	return authenticate(func(style oauth2.AuthStyle) error {
		return censor(c.revoke(ctx, credentials, token, style))
	})
}

func (c *Client) revoke(ctx context.Context, credentials Credentials, token string, style oauth2.AuthStyle) error {
	form := url.Values{"token": {token}, "token_type_hint": {"access_token"}}
	if style == oauth2.AuthStyleInParams {
		form.Set("client_id", credentials.ClientID)
		form.Set("client_secret", credentials.ClientSecret)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, credentials.RevocationURL, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if style == oauth2.AuthStyleInHeader {
		request.SetBasicAuth(url.QueryEscape(credentials.ClientID), url.QueryEscape(credentials.ClientSecret))
	}
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	// RFC 7009 asks for a 200 if the token is dead already, and a 400 for an
	// error. Some issuers have it the other way round.
	code := errorCode(response.Body)
	succeeded := response.StatusCode/100 == 2
	if succeeded && code == "" || code == "invalid_token" && (succeeded || response.StatusCode == http.StatusBadRequest) {
		return nil
	}
	return &oauth2.RetrieveError{Response: response, ErrorCode: code}
}

// authenticate tries the Authorization header, which every server must support,
// and then the form, which some insist on. x/oauth2 can do that by itself, but
// makes the second request after any failure, a 429 included.
func authenticate(call func(oauth2.AuthStyle) error) error {
	err := call(oauth2.AuthStyleInHeader)
	if first, ok := errors.AsType[*Refusal](err); !ok || !first.mayBeAboutAuthStyle() {
		return err
	}
	again := call(oauth2.AuthStyleInParams)
	// A server that takes only the header gave its real reason the first time.
	if second, ok := errors.AsType[*Refusal](again); ok && second.AboutTheClient() && second.RetryAfter == 0 {
		return err
	}
	return again
}
