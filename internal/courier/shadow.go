package courier

import (
	"context"
	"crypto/rand"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier/internal/issuer"
)

// issuers is courier's one way to anything but the API server.
type issuers interface {
	Check(issuer.Credentials) error
	Issue(context.Context, issuer.Credentials, issuer.Request) (issuer.Token, error)
	Revoke(ctx context.Context, credentials issuer.Credentials, token string) error
}

func newIssuers(ctx context.Context, allowed []string) (issuers, error) {
	client, err := issuer.NewClient(allowed)
	if controller.IsShadow(ctx) {
		return standInIssuers{client.Check}, err
	}
	return client, err
}

// standInIssuers answer in a shadow, as an issuer that works would, and call nobody.
// So "envshard diff" shows which Secrets would get a new token.
type standInIssuers struct {
	check func(issuer.Credentials) error
}

func (s standInIssuers) Check(credentials issuer.Credentials) error { return s.check(credentials) }

func (s standInIssuers) Issue(_ context.Context, credentials issuer.Credentials, _ issuer.Request) (issuer.Token, error) {
	return issuer.Token{Text: standInText()}, s.check(credentials)
}

func (s standInIssuers) Revoke(_ context.Context, credentials issuer.Credentials, _ string) error {
	return s.check(credentials)
}

func standInText() string { return "stand-in-" + rand.Text() }
