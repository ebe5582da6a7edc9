package courier

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/controller/tokencache"
	"envshard.dev/envshard/internal/courier/internal/issuer"
)

// assumedLifetime is how long a token with no stated expiry is taken to last.
const assumedLifetime = 5 * time.Minute

// An origin is where a Token's tokens come from.
type origin interface {
	// prepare does what has to be done to the Secret before a token is asked for.
	prepare(context.Context, *delivery) error
	// inputs is a hash of all that a token is made from. A change calls for a new one.
	inputs(*delivery) string
	issue(context.Context, *delivery) (*grant, error)
	// revocable is whether a replaced token can be revoked by itself.
	revocable() bool
}

func (d *delivery) origin(ctx context.Context) (origin, error) {
	key := client.ObjectKey{Namespace: d.token.Namespace}
	if spec := d.token.Spec.ServiceAccount; spec != nil {
		key.Name = spec.Name
		account := &corev1.ServiceAccount{}
		return serviceAccount{account}, d.sources.get(ctx, corev1.SchemeGroupVersion.WithKind("ServiceAccount"), key, account)
	}
	if d.token.Spec.OAuth2 == nil {
		return nil, stalled(reasonSourceNotFound, "set one of spec.serviceAccount and spec.oauth2")
	}

	key.Name = d.token.Spec.OAuth2.CredentialsSecret
	secret := &corev1.Secret{}
	if err := d.sources.get(ctx, corev1.SchemeGroupVersion.WithKind("Secret"), key, secret); err != nil {
		return nil, err
	}
	credentials, err := issuer.ReadCredentials(secret.Data)
	if err != nil {
		return nil, stalled(reasonInvalidCredentials, "in Secret %q, %v", key.Name, err)
	}
	if err := d.issuers.Check(credentials); err != nil {
		return nil, stalled(reasonIssuerNotAllowed, "in Secret %q, %v", key.Name, err)
	}
	for _, g := range d.held.all() {
		if g.Issuer == d.identify(credentials) {
			g.client = &credentials
		}
	}
	return oauth2Client{credentials, secret}, nil
}

type serviceAccount struct{ *corev1.ServiceAccount }

// prepare creates the Secret empty, since a token is bound to its uid.
func (a serviceAccount) prepare(ctx context.Context, d *delivery) (err error) {
	if d.secret != nil && immutable(d.secret) && len(d.secret.Data) > 0 {
		if err := d.secrets.delete(ctx, d.secret); err != nil {
			return err
		}
		d.secret = nil
		d.retireAll(ctx, time.Now())
	}
	if d.secret == nil {
		if d.secret, err = d.secrets.create(ctx, d.token, secretName(d.token), func(secret *corev1.Secret) { markSecret(secret, d.token) }); err != nil {
			return err
		}
	}
	switch {
	case d.secret.DeletionTimestamp != nil:
		return stalled(reasonNameTaken, "Secret %q is being deleted, which voids its token. Remove its finalizers", d.secret.Name)
	case immutable(d.secret):
		return stalled(reasonNameTaken, "Secret %q was made immutable before it had a token. Exempt it from whatever did that, and delete it", d.secret.Name)
	}
	return nil
}

func (a serviceAccount) inputs(d *delivery) string {
	spec := d.token.Spec.ServiceAccount
	return hash(append([]string{string(a.UID), string(d.secret.UID), fmt.Sprint(spec.ExpirationSeconds)}, spec.Audiences...)...)
}

func (a serviceAccount) issue(ctx context.Context, d *delivery) (*grant, error) {
	spec := d.token.Spec.ServiceAccount
	// A TokenRequest has no dry run.
	if now := time.Now(); controller.IsShadow(ctx) {
		expiry := now.Add(time.Duration(spec.ExpirationSeconds) * time.Second)
		return &grant{Text: standInText(), record: record{Issuer: string(a.UID), Issued: now, Expiry: expiry}}, nil
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences:         spec.Audiences,
		ExpirationSeconds: &spec.ExpirationSeconds,
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: d.secret.Name, UID: d.secret.UID},
	}}
	// With the uid, Kubernetes 1.34 and later refuse if another account has taken the name.
	request.UID = a.UID
	request = request.DeepCopy() // the reply is decoded into it
	sent := time.Now()
	if err := d.client.SubResource("token").Create(ctx, a.ServiceAccount, request); err != nil {
		seconds, _ := apierrors.SuggestsClientDelay(err)
		return nil, tokencache.RetryAfter(retrying(reasonIssueFailed, "the TokenRequest failed: %v", err), time.Duration(seconds)*time.Second)
	}

	expiry := request.Status.ExpirationTimestamp.Time
	// That is by the server's clock. If this machine's differs, count on this one.
	if lifetime := issuer.JWTLifetime(request.Status.Token); lifetime > 0 && expiry.Sub(sent.Add(lifetime)).Abs() > time.Minute {
		expiry = sent.Add(lifetime)
	}
	return &grant{Text: request.Status.Token, record: record{Issuer: string(a.UID), Issued: sent, Expiry: expiry}}, nil
}

func (serviceAccount) revocable() bool { return false }

type oauth2Client struct {
	issuer.Credentials
	source *corev1.Secret
}

func (oauth2Client) prepare(context.Context, *delivery) error { return nil }

func (c oauth2Client) inputs(d *delivery) string {
	spec := d.token.Spec.OAuth2
	parts := append([]string{d.identify(c.Credentials), c.ClientSecret, spec.CredentialsSecret, spec.Audience}, spec.Scopes...)
	// Without a resource the hash is that of earlier versions, so an upgrade
	// replaces no token. No scope has a space, so none can be taken for this.
	if resource := strings.TrimSpace(spec.Resource); resource != "" {
		parts = append(parts, "resource "+resource)
	}
	return hash(parts...)
}

func (c oauth2Client) issue(ctx context.Context, d *delivery) (*grant, error) {
	spec := d.token.Spec.OAuth2
	sent := time.Now()
	token, err := d.issuers.Issue(ctx, c.Credentials, issuer.Request{Scopes: spec.Scopes, Audience: spec.Audience, Resource: strings.TrimSpace(spec.Resource)})
	if err != nil {
		return nil, tokencache.RetryAfter(retrying(reasonIssueFailed, "%v", err), requestedDelay(err))
	}
	g := &grant{Text: token.Text, client: &c.Credentials, record: record{
		Issuer: d.identify(c.Credentials), Issued: sent, Expiry: sent.Add(token.Lifetime), Credentials: spec.CredentialsSecret,
		Shortfall: clip(token.Shortfall),
	}}
	if token.Lifetime == 0 {
		g.Expiry, g.Assumed = sent.Add(assumedLifetime), true
	}
	return g, nil
}

func (c oauth2Client) revocable() bool { return c.RevocationURL != "" }

// identify is the same for all credentials that can revoke each other's tokens.
// The Token's uid salts it.
func (d *delivery) identify(credentials issuer.Credentials) string {
	return hash(string(d.token.UID), credentials.TokenURL, credentials.ClientID)
}

func requestedDelay(err error) time.Duration {
	if refusal, ok := errors.AsType[*issuer.Refusal](err); ok {
		return refusal.RetryAfter
	}
	return 0
}
