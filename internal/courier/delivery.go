package courier

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/controller/tokencache"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/courier/internal/issuer"
	"envshard.dev/envshard/observability"
)

// readBackTimeout bounds the look at a Secret whose write has failed.
const readBackTimeout = 3 * time.Second

// A delivery is one reconcile of a Token: what is in its Secret, and what should be.
type delivery struct {
	*tokenReconciler
	token *v1alpha1.Token
	held  *holding
	// secret is nil if it is absent, or if taken says that it is someone else's.
	// An orphaned one is here in spite of taken.
	secret *corev1.Secret
	taken  error
	// orphaned is whether the Token is being deleted and its Secret is to stay.
	orphaned bool
}

// open believes this instance's memory over the Secret, which anyone may have
// edited. With no memory, as after a restart or a handover, it adopts the Secret.
func (r *tokenReconciler) open(ctx context.Context, token *v1alpha1.Token) (*delivery, error) {
	last, remembered := r.cache.Last(ctx, "")
	d := &delivery{tokenReconciler: r, token: token, held: last.Value}

	var err error
	d.secret, err = r.secrets.get(ctx, token, secretName(token), func(secret *corev1.Secret) bool {
		return remembered && token.DeletionTimestamp == nil && d.held.storedIn(secret)
	})
	if reasonOf(err) == reasonNameTaken {
		d.taken = err
	} else if err != nil {
		return nil, err
	}
	if token.DeletionTimestamp != nil {
		// The garbage collector takes the Token's reference off the Secret, and then
		// its own finalizer off the Token. After that only the Secret shows what was asked.
		if d.taken != nil {
			if d.secret, err = r.secrets.findOrphan(ctx, token, secretName(token)); err != nil {
				return nil, err
			}
		}
		d.orphaned = d.secret != nil && (!metav1.IsControlledBy(d.secret, token) || controllerutil.ContainsFinalizer(token, metav1.FinalizerOrphanDependents))
	}

	switch stored := readHolding(d.secret); {
	case !remembered:
		d.held = stored
		if token.Spec.OAuth2 != nil {
			if err := d.recoverFromCopy(ctx); err != nil {
				return nil, err
			}
			if err := d.reportIfLost(ctx); err != nil {
				return nil, err
			}
		}
		d.remember(ctx)
	case token.Spec.OAuth2 != nil:
		d.held.absorb(stored, time.Now().Add(r.grace))
	case d.held.current != nil && d.held.boundTo != stored.boundTo:
		d.retireAll(ctx, time.Now())
	}
	return d, nil
}

// reportIfLost notices a token that the status knows of, and nobody has the text of.
func (d *delivery) reportIfLost(ctx context.Context) error {
	outstanding := func(t *v1alpha1.Token) bool {
		expiry := t.Status.ExpirationTimestamp
		return expiry != nil && time.Now().Before(expiry.Time) &&
			!slices.ContainsFunc(d.held.retired, func(g *grant) bool { return !g.Expiry.Before(expiry.Time) })
	}
	if d.held.current != nil || !outstanding(d.token) {
		return nil
	}
	current := &v1alpha1.Token{}
	if err := d.live.Get(ctx, client.ObjectKeyFromObject(d.token), current); err != nil {
		return client.IgnoreNotFound(err)
	}
	if current.UID == d.token.UID && outstanding(current) {
		d.unrevoked.report(ctx, d.token, current.Status.ExpirationTimestamp.Time, hopeless(causeLost, "its Secret was deleted or edited, and no instance remembers it"))
	}
	return nil
}

// remember tells the cache which token is current. With none, the key matches
// no inputs, so that the next Get fetches.
func (d *delivery) remember(ctx context.Context) {
	var key tokencache.Key
	if d.held.current != nil {
		key = cacheKey(d.held.current.Inputs)
	}
	d.cache.Put(ctx, key, d.held.cached())
}

func cacheKey(inputs string) tokencache.Key { return tokencache.Key{Inputs: []string{inputs}} }

func (h *holding) cached() tokencache.Token[*holding] {
	if h.current == nil {
		return tokencache.Token[*holding]{Value: h}
	}
	return tokencache.Token[*holding]{Value: h, Issued: h.current.Issued, Expiry: h.current.Expiry}
}

func (d *delivery) retireAll(ctx context.Context, at time.Time) {
	for _, g := range d.held.all() {
		d.held.retire(g, at)
	}
	if d.held.current != nil {
		d.held.current = nil
		d.remember(ctx)
	}
}

// store makes g the current token, in the same write that lists its predecessor
// for revocation. If that fails, the predecessor stays and g is revoked.
func (d *delivery) store(ctx context.Context, g *grant, revocable bool) error {
	// Some issuers hand out the same token until it expires, which for a JWT is
	// no later than it was.
	all := d.held.all()
	known := slices.IndexFunc(all, g.same)
	if known >= 0 && issuer.JWTLifetime(g.Text) > 0 {
		g.Expiry = sooner(g.Expiry, all[known].Expiry)
	}
	g.Issued, g.Expiry = g.Issued.UTC(), g.Expiry.UTC()
	g.Checksum = g.checksum()

	next := &holding{current: g, copied: d.held.copied, retired: slices.DeleteFunc(slices.Clone(d.held.retired), g.same)}
	if old := d.held.current; old != nil && !old.same(g) && (revocable || old.Issuer != g.Issuer) {
		grace := d.grace
		if grace == never && !d.endangers(old, g) {
			grace = formerClientGrace
		}
		next.retire(new(*old), time.Now().Add(grace))
	}
	if d.secret != nil {
		next.boundTo = d.secret.UID
	}

	err := d.write(ctx, next)
	if err != nil {
		// A write can commit although its reply is lost.
		looking, cancel := context.WithTimeout(context.WithoutCancel(ctx), readBackTimeout)
		defer cancel()
		secret, unread := d.secrets.getLive(looking, d.token, secretName(d.token))
		if !next.storedIn(secret) {
			switch {
			case known >= 0:
			case unread != nil && reasonOf(unread) != reasonNameTaken && mayHaveLanded(err):
				// The next owner may find it in the Secret, so it must stay valid for now.
				d.held.retire(g, time.Now().Add(d.grace))
			default:
				d.discard(ctx, g)
			}
			return retrying(reasonStoreFailed, "%v", err)
		}
		d.secret = secret
	}
	*d.held = *next
	log.FromContext(ctx).Info("Stored a new token", "secret", secretName(d.token), "expiry", g.Expiry.Format(time.RFC3339))
	return nil
}

// repair brings the Secret in line with what is held.
func (d *delivery) repair(ctx context.Context) error {
	if d.held.current == nil || d.held.storedIn(d.secret) {
		return nil
	}
	if err := d.write(ctx, d.held); err != nil {
		return err
	}
	d.held.settled = nil
	return nil
}

func (d *delivery) write(ctx context.Context, h *holding) error {
	secret, err := d.secrets.put(ctx, d.token, secretName(d.token), d.secret, func(secret *corev1.Secret) {
		h.fill(secret)
		markSecret(secret, d.token)
	})
	if err == nil {
		d.secret = secret
		return nil
	}
	refused := errors.Is(err, observability.ErrFenced) || utilnet.IsConnectionRefused(err)
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		refused = status.Status().Code < http.StatusInternalServerError
	}
	return &writeError{h.redact(err), refused}
}

// redact returns the text of a failed write's error without the tokens. An
// admission webhook may quote the Secret in its refusal.
func (h *holding) redact(err error) string {
	var secrets []string
	data, _ := h.content()
	for _, value := range data {
		secrets = append(secrets, base64.StdEncoding.EncodeToString(value), "[redacted]")
	}
	for _, g := range h.all() {
		secrets = append(secrets, g.Text, "[redacted]")
	}
	return strings.NewReplacer(secrets...).Replace(err.Error())
}

// A writeError has no token in it, and so does not wrap its cause.
type writeError struct {
	text    string
	refused bool
}

func (e *writeError) Error() string { return e.text }

func mayHaveLanded(err error) bool {
	failure, ok := errors.AsType[*writeError](err)
	return ok && !failure.refused
}

func logFailure(ctx context.Context, err error) {
	if ctx.Err() == nil {
		// Not as an error: that is for faults of courier's own, and has a stack trace.
		log.FromContext(ctx).Info("Cannot get a new token", "reason", reasonOf(err), "cause", err.Error())
	}
}
