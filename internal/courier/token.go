package courier

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/tokencache"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

// maxHoldings is the size of the token cache. A Token that it has dropped is
// read from its Secret again.
const maxHoldings = 100_000

// tokenReconciler leaves it to the token cache and the informer pool to drop what
// they keep for a Token. Only overdue has to be told.
type tokenReconciler struct {
	client    client.Client
	live      client.Reader
	secrets   children[corev1.Secret, *corev1.Secret]
	sources   sources
	cache     *tokencache.Cache[*holding]
	issuers   issuers
	unrevoked *unrevoked
	overdue   *overdue

	// grace is how long a replaced token stays valid. It may be never.
	grace time.Duration
	// patience is how long a failing revocation is retried, 0 for ever.
	patience time.Duration
}

func (r *tokenReconciler) Reconcile(ctx context.Context, token *v1alpha1.Token) (reconcile.Result, error) {
	d, err := r.open(ctx, token)
	if err != nil {
		return reconcile.Result{}, err
	}
	// Also before the sync, which may wait long for an issuer.
	r.overdue.track(ctx, token, d.held.current)
	o := d.sync(ctx)
	r.overdue.track(ctx, token, d.held.current)
	return d.finish(ctx, o)
}

// Released leaves it to the Token's next owner to count it.
func (r *tokenReconciler) Released(_ context.Context, token *v1alpha1.Token) { r.overdue.forget(token) }

// Finalize revokes the tokens and deletes the Secret. The Secret goes last,
// because it is how another instance would learn what is left to revoke. An
// orphaning deletion leaves the Secret, and the token in it valid.
func (r *tokenReconciler) Finalize(ctx context.Context, token *v1alpha1.Token) (reconcile.Result, error) {
	r.overdue.forget(token)
	d, err := r.open(ctx, token)
	if err != nil {
		return reconcile.Result{}, err
	}
	if d.orphaned {
		if err := r.secrets.orphan(ctx, token, d.secret); err != nil {
			return reconcile.Result{}, err
		}
	}
	if token.Spec.OAuth2 != nil {
		if result, err := d.revokeAll(ctx); err != nil || !result.IsZero() {
			return result, err
		}
	}
	if d.orphaned {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, r.secrets.delete(ctx, d.secret)
}

// revokeAll returns a zero result once a deleted Token has nothing left to revoke.
func (d *delivery) revokeAll(ctx context.Context) (reconcile.Result, error) {
	// Patience counts from the deletion, so that a handover does not renew it.
	since := time.Now()
	if d.token.DeletionTimestamp != nil {
		since = sooner(since, d.token.DeletionTimestamp.Time)
	}
	d.retireAll(ctx, since)
	if d.orphaned {
		kept := readHolding(d.secret).current
		d.held.retired = slices.DeleteFunc(d.held.retired, func(g *grant) bool {
			return g.Text == string(d.secret.Data[tokenKey]) || d.endangers(g, kept)
		})
	}
	if next, err := d.revokeDue(ctx); !next.IsZero() {
		return d.finish(ctx, outcome{err: cmp.Or(err, ctx.Err()), reason: reasonRevokeFailed, next: next})
	}

	// An expiry with no Secret would read as a lost token, were this to run again.
	err := writeStatus(ctx, d.client, d.live, d.token, func(t *v1alpha1.Token) { t.Status.ExpirationTimestamp = nil })
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{}, d.deleteCopy(ctx)
}

func secretName(token *v1alpha1.Token) string { return cmp.Or(token.Spec.SecretName, token.Name) }
