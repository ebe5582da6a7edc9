package courier

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/internal/courier/internal/issuer"
)

const (
	// maxRetired keeps the Secret within its size limit. Beyond it, the oldest
	// token gets one try at once.
	maxRetired = 16

	maxRevokeRetry = time.Minute

	// never is the grace of a replaced token that is left to expire. It stays on the
	// list, so that it is revoked with the others when the Token is deleted or withdrawn.
	never = 100 * 365 * 24 * time.Hour
	// formerClientGrace is in place of that for a token whose successor is another client's.
	formerClientGrace = 2 * time.Minute
)

// endangers reports whether revoking a token could end one that is to stay valid, which may be nil.
// RFC 7009 lets an issuer revoke all tokens of a grant together, and some take a client for one grant.
// Whoever sets a grace for replaced tokens says that theirs does not.
func (d *delivery) endangers(g, kept *grant) bool {
	return d.grace == never && kept != nil && g.Issuer == kept.Issuer
}

// replan fits a retired token's revocation to the current token, whose client may have changed since.
func (d *delivery) replan(ctx context.Context, g *grant) {
	now := time.Now().UTC()
	switch planned := g.RevokeAt.Sub(now) < never/2; {
	case d.grace != never || d.held.current == nil:
	case planned && d.endangers(g, d.held.current):
		if g.failures > 0 {
			d.unrevoked.report(ctx, d.token, g.knownExpiry(), hopeless(causeGaveUp, "another try could end the same client's new token too, and the last one failed: %v", g.lastErr))
		}
		g.RevokeAt, g.failures, g.retryAt, g.lastErr = now.Add(never), 0, time.Time{}, nil
	case !planned && !d.endangers(g, d.held.current):
		g.RevokeAt = now.Add(formerClientGrace)
	}
}

// revokeDue revokes the retired tokens whose time has come, and reports those
// that it gives up on. next is zero once none is left. err is why one is late.
func (d *delivery) revokeDue(ctx context.Context) (next time.Time, err error) {
	var left []*grant
	for i, g := range d.held.retired {
		if d.replan(ctx, g); d.settle(ctx, g, len(d.held.retired)-i > maxRetired) {
			d.held.settled = append(d.held.settled, g.Checksum)
			continue
		}
		left = append(left, g)
		next = sooner(next, d.nextTry(g))
		if g.lastErr != nil {
			err = retrying(reasonRevokeFailed, "cannot revoke a token: %v", g.lastErr)
		}
	}
	d.held.retired = left
	return next, err
}

// settle does what is due for one token, and reports whether that was the last.
func (d *delivery) settle(ctx context.Context, g *grant, lastChance bool) bool {
	now := time.Now()
	switch {
	case g.expired(now):
		return true
	case now.Before(d.nextTry(g)) && !lastChance:
		return false
	case lastChance && d.endangers(g, d.held.current):
		log.FromContext(ctx).Info("Left the oldest replaced token to expire")
		return true
	}

	if !now.Before(g.retryAt) {
		shared, err := d.usedElsewhere(ctx, g, roughly)
		if !shared && err == nil {
			err = d.revoke(ctx, g)
		}
		switch _, final := errors.AsType[*unrevocable](err); {
		case shared:
			log.FromContext(ctx).Info("Left a token's revocation to another Token that uses it")
			return true
		case err == nil:
			log.FromContext(ctx).Info("Revoked a token")
			return true
		case final:
			d.unrevoked.report(ctx, d.token, g.knownExpiry(), err)
			return true
		case ctx.Err() != nil:
			return false
		}
		g.postpone(err)
		log.FromContext(ctx).Info("Cannot revoke a token yet", "cause", err.Error())
	}

	if lastChance || d.patience > 0 && !time.Now().Before(g.RevokeAt.Add(d.patience)) {
		d.unrevoked.report(ctx, d.token, g.knownExpiry(), hopeless(causeGaveUp, "courier gave up after %d tries: %v", g.failures, g.lastErr))
		return true
	}
	return false
}

func (d *delivery) nextTry(g *grant) time.Time {
	switch {
	case g.failures == 0:
		return sooner(g.RevokeAt, g.knownExpiry())
	case d.patience > 0:
		return sooner(g.retryAt, g.RevokeAt.Add(d.patience))
	}
	return g.retryAt
}

func (g *grant) postpone(err error) {
	delay := max(min(time.Second<<min(g.failures, 10), maxRevokeRetry), requestedDelay(err))
	g.failures++
	g.lastErr, g.retryAt = err, time.Now().Add(wait.Jitter(delay, 0.25))
}

// knownExpiry is zero if the issuer named none.
func (g *grant) knownExpiry() time.Time {
	if g.Assumed {
		return time.Time{}
	}
	return g.Expiry
}

// revoke turns to the credentials that the Token names now if the token's own are gone or refused.
// A rotation may have put the client's new secret under a new name.
func (d *delivery) revoke(ctx context.Context, g *grant) error {
	err := d.revokeAsIssued(ctx, g)
	final, isFinal := errors.AsType[*unrevocable](err)
	if refusal, refused := errors.AsType[*issuer.Refusal](err); (refused && refusal.AboutTheClient()) || (isFinal && final.cause == causeCredentialsGone) {
		if credentials, ok := d.renamedCredentials(ctx, g); ok {
			return d.revokeAs(ctx, credentials, g)
		}
	}
	return err
}

// revokeAsIssued reads the credentials whatever their label, because taking the label
// off is one of the things that call for a revocation.
func (d *delivery) revokeAsIssued(ctx context.Context, g *grant) error {
	secret := &corev1.Secret{}
	err := d.live.Get(ctx, client.ObjectKey{Namespace: d.token.Namespace, Name: g.Credentials}, secret)
	if apierrors.IsNotFound(err) {
		return hopeless(causeCredentialsGone, "its credentials, Secret %q, are gone", g.Credentials)
	} else if err != nil {
		return fmt.Errorf("cannot read Secret %q: %w", g.Credentials, err)
	}

	credentials, err := issuer.ReadCredentials(secret.Data)
	// A token must never be shown to another server than the one that issued it.
	if err != nil || d.identify(credentials) != g.Issuer {
		if g.client == nil {
			return hopeless(causeCredentialsGone, "Secret %q no longer has the client that it was issued to", g.Credentials)
		}
		credentials = *g.client
	}
	return d.revokeAs(ctx, credentials, g)
}

// renamedCredentials returns those that the spec names, if they are another Secret's and can revoke a token.
func (d *delivery) renamedCredentials(ctx context.Context, g *grant) (_ issuer.Credentials, ok bool) {
	spec, secret := d.token.Spec.OAuth2, &corev1.Secret{}
	if spec == nil || spec.CredentialsSecret == g.Credentials {
		return issuer.Credentials{}, false
	}
	unread := d.sources.getLive(ctx, corev1.SchemeGroupVersion.WithKind("Secret"), client.ObjectKey{Namespace: d.token.Namespace, Name: spec.CredentialsSecret}, secret)
	credentials, err := issuer.ReadCredentials(secret.Data)
	return credentials, unread == nil && err == nil && credentials.RevocationURL != "" && d.identify(credentials) == g.Issuer
}

func (d *delivery) revokeAs(ctx context.Context, credentials issuer.Credentials, g *grant) error {
	if credentials.RevocationURL == "" {
		return hopeless(causeNoURL, "Secret %q has no revocationURL", g.Credentials)
	}
	err := d.issuers.Revoke(ctx, credentials, g.Text)
	if errors.Is(err, issuer.ErrNotAllowed) {
		return hopeless(causeNotAllowed, "in Secret %q, %v", g.Credentials, err)
	}
	if refusal, ok := errors.AsType[*issuer.Refusal](err); ok && refusal.Unsupported() {
		return hopeless(causeUnsupported, "%v", err)
	}
	return err
}

// discard revokes a token that could not be stored. It gets one try, which does
// not need the API server: that may be what failed, and this instance may be leaving.
func (d *delivery) discard(ctx context.Context, g *grant) {
	if g.client == nil {
		return
	}
	if d.endangers(g, d.held.current) {
		log.FromContext(ctx).Info("Left a token that could not be stored to expire")
		return
	}
	detached, cancel := detach(ctx)
	defer cancel()
	// An API server that hangs must leave time for the revocation.
	looking, stop := detachFor(ctx, detachedTimeout/3, detachedGrace/2)
	defer stop()
	if shared, _ := d.usedElsewhere(looking, g, exactly); shared {
		return
	}
	if err := d.revokeAs(detached, *g.client, g); err != nil {
		d.unrevoked.report(ctx, d.token, g.knownExpiry(), fmt.Errorf("it could not be stored either: %w", err))
	}
}
