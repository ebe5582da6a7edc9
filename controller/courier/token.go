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

	"envshard.dev/envshard/controller/courier/api/v1alpha1"
	"envshard.dev/envshard/controller/courier/internal/issuer"
	"envshard.dev/envshard/controller/tokencache"
)

// maxHoldings is the size of the token cache. A Token that it has dropped is
// read from its Secret again.
const maxHoldings = 100_000

// tokenReconciler keeps nothing for a Token outside the token cache and the
// informer pool, so it needs no Released.
type tokenReconciler struct {
	client    client.Client
	live      client.Reader
	secrets   children[corev1.Secret, *corev1.Secret]
	sources   sources
	cache     *tokencache.Cache[*holding]
	issuers   *issuer.Client
	unrevoked *unrevoked

	// grace is how long a replaced token stays valid.
	grace time.Duration
	// patience is how long a failing revocation is retried, 0 for ever.
	patience time.Duration
}

func (r *tokenReconciler) Reconcile(ctx context.Context, token *v1alpha1.Token) (reconcile.Result, error) {
	d, err := r.open(ctx, token)
	if err != nil {
		return reconcile.Result{}, err
	}
	return d.finish(ctx, d.sync(ctx))
}

// Finalize revokes the tokens and deletes the Secret. The Secret goes last,
// because it is how another instance would learn what is left to revoke.
func (r *tokenReconciler) Finalize(ctx context.Context, token *v1alpha1.Token) (reconcile.Result, error) {
	if token.Spec.OAuth2 == nil {
		secret, err := r.secrets.getLive(ctx, token, secretName(token))
		if err != nil && reasonOf(err) != reasonNameTaken {
			return reconcile.Result{}, err
		}
		return reconcile.Result{}, r.secrets.delete(ctx, secret)
	}

	d, err := r.open(ctx, token)
	if err != nil {
		return reconcile.Result{}, err
	}
	// Patience counts from the deletion, so that a handover does not renew it.
	since := time.Now()
	if token.DeletionTimestamp != nil {
		since = sooner(since, token.DeletionTimestamp.Time)
	}
	d.retireAll(ctx, since)
	if next, err := d.revokeDue(ctx); !next.IsZero() {
		return d.finish(ctx, outcome{err: cmp.Or(err, ctx.Err()), reason: reasonRevokeFailed, next: next})
	}

	// An expiry with no Secret would read as a lost token, were this to run again.
	err = writeStatus(ctx, r.client, r.live, token, func(t *v1alpha1.Token) { t.Status.ExpirationTimestamp = nil })
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{}, r.secrets.delete(ctx, d.secret)
}

func (d *delivery) sync(ctx context.Context) outcome {
	from, err := d.origin(ctx)
	withdrawn := reasonOf(err) == reasonSourceNotAllowed ||
		// Credentials are often rotated by deleting and creating them. A deleted
		// account's tokens are void anyway.
		reasonOf(err) == reasonSourceNotFound && d.token.Spec.ServiceAccount != nil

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

	next, revokeErr := d.revokeDue(ctx)
	o.next, o.err = sooner(o.next, next), cmp.Or(o.err, revokeErr)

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

func secretName(token *v1alpha1.Token) string { return cmp.Or(token.Spec.SecretName, token.Name) }
