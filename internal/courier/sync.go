package courier

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/tokencache"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

func (d *delivery) sync(ctx context.Context) outcome {
	from, err := d.origin(ctx)
	withdrawn := reasonOf(err) == reasonSourceNotAllowed ||
		// Credentials are often rotated by deleting and creating them. A deleted
		// account's tokens are void anyway.
		reasonOf(err) == reasonSourceNotFound && d.token.Spec.ServiceAccount != nil

	if !withdrawn && d.formerSourceEnded(ctx, from, err) {
		if err := d.secrets.delete(ctx, d.secret); err != nil {
			return outcome{err: err}
		}
		d.secret = nil
		d.retireAll(ctx, time.Now())
		// Once the same client has a new token, a revocation could end that too. A failure is reported below.
		_, _ = d.revokeDue(ctx)
	}

	var o outcome
	switch {
	case withdrawn:
		d.retireAll(ctx, time.Now())
		o.err = err
	case err != nil || d.taken != nil:
		o.err = cmp.Or(d.taken, err)
	case d.token.Spec.Suspend:
		o = d.suspended()
	default:
		o = d.refresh(ctx, from)
	}
	if g := d.held.current; o.ready && g != nil && g.Shortfall != "" {
		o.ready = false
		o.err = cmp.Or(o.err, stalled(reasonNotAsRequested, "Secret %q has the token that the issuer granted, but %s. Change the spec, or the client at the issuer", secretName(d.token), g.Shortfall))
	}

	if c, ok := from.(oauth2Client); ok {
		if err := d.saveCopy(ctx, c.source); err != nil {
			o.next, o.err = sooner(o.next, time.Now().Add(copyRetry)), cmp.Or(o.err, err)
		}
	}
	if d.formerCredentials() != "" {
		o.next = sooner(o.next, time.Now().Add(formerRecheck))
	}
	next, revokeErr := d.revokeDue(ctx)
	o.next, o.err = sooner(o.next, next), cmp.Or(o.err, revokeErr)
	if len(d.held.all()) == 0 && d.held.copied != (copyVersion{}) {
		o.err = cmp.Or(d.deleteCopy(ctx), o.err)
	}

	switch {
	case withdrawn:
		o.err = cmp.Or(d.secrets.delete(ctx, d.secret), o.err)
	case d.taken == nil && (d.secret != nil || err == nil):
		if err := d.repair(ctx); err != nil {
			o.ready, o.err = false, err
		}
	}
	return o
}

// formerRecheck is how often a source that the spec no longer names is read,
// since only the one that it names is watched.
const formerRecheck = time.Minute

// formerSourceEnded reports whether the current token must go because it is from
// another source than the spec's: any other account, or credentials that have
// lost their label. Otherwise an edit would get round the withdrawal.
func (d *delivery) formerSourceEnded(ctx context.Context, from origin, fromErr error) bool {
	if account, ok := from.(serviceAccount); ok {
		return fromErr == nil && d.held.current != nil && d.held.current.Issuer != string(account.UID)
	}
	key := client.ObjectKey{Namespace: d.token.Namespace, Name: d.formerCredentials()}
	return key.Name != "" && reasonOf(d.sources.getLive(ctx, corev1.SchemeGroupVersion.WithKind("Secret"), key, &corev1.Secret{})) == reasonSourceNotAllowed
}

func (d *delivery) formerCredentials() string {
	if g, spec := d.held.current, d.token.Spec.OAuth2; g != nil && spec != nil && g.Credentials != spec.CredentialsSecret {
		return g.Credentials
	}
	return ""
}

func (d *delivery) suspended() outcome {
	o := outcome{reason: reasonSuspended, message: "refreshing is suspended, and there is no valid token"}
	if g := d.held.current; g != nil && time.Now().Before(g.Expiry) {
		o.ready, o.message, o.next = true, "refreshing is suspended, and the token is still valid", g.Expiry
	}
	return o
}

func (d *delivery) refresh(ctx context.Context, from origin) outcome {
	if err := from.prepare(ctx, d); err != nil {
		return outcome{err: err}
	}
	inputs := from.inputs(d)
	// The token is stored within the fetch, so that the cache backs off from a
	// Secret that cannot be written as it does from an issuer that fails.
	result, err := d.cache.Get(ctx, cacheKey(inputs), func(ctx context.Context) (tokencache.Token[*holding], error) {
		g, err := from.issue(ctx, d)
		if err == nil {
			g.Inputs = inputs
			err = d.store(ctx, g, from.revocable())
		}
		if err != nil {
			logFailure(ctx, err)
			return tokencache.Token[*holding]{}, err
		}
		return d.held.cached(), nil
	})
	return outcome{
		ready:   err == nil,
		reason:  reasonIssued,
		message: fmt.Sprintf("Secret %q has a valid token", secretName(d.token)),
		err:     cmp.Or(err, result.RefreshErr),
		next:    result.Next,
	}
}

func (d *delivery) finish(ctx context.Context, o outcome) (reconcile.Result, error) {
	// The expiry stays until the last token is revoked: it is how the next
	// owner learns of one whose Secret has gone.
	var expiry *metav1.Time
	if all := d.held.all(); len(all) > 0 {
		expiry = &metav1.Time{Time: all[len(all)-1].Expiry.Truncate(time.Second)}
	}
	generation := d.token.Generation
	err := writeStatus(ctx, d.client, d.live, d.token, func(t *v1alpha1.Token) {
		o.record(&t.Status.Status, generation)
		t.Status.ExpirationTimestamp = expiry
	})
	if err != nil {
		return reconcile.Result{}, err
	}
	return o.result(d.token.Status.Status)
}
