package tokencache

import (
	"crypto/sha256"
	"fmt"
	"time"
)

// assumedLifetime is given to a token whose issuer names no expiry, so that
// none is kept for ever.
const assumedLifetime = 5 * time.Minute

// A Key names one of an object's tokens. The object itself is not part of it:
// the cache takes that from the reconcile's context.
type Key struct {
	// Name tells the token from the object's others. It may be empty.
	Name string
	// Inputs are all that the token is made from: credentials, scopes, audience.
	// A token made from other inputs is never served, but replaced. The cache
	// keeps only a hash of them.
	Inputs []string
}

type digest [sha256.Size]byte

// digest quotes each input, so that ("ab", "c") and ("a", "bc") differ.
func (k Key) digest() digest {
	return sha256.Sum256(fmt.Appendf(nil, "%q", k.Inputs))
}

// A Token is a value with a lifetime.
type Token[T any] struct {
	Value T
	// Issued is when the lifetime began. The default is now.
	Issued time.Time
	// Expiry is when it ends, as the issuer granted it rather than as it was
	// asked for. The default is five minutes after Issued.
	Expiry time.Time
}

// withDefaults also drops the monotonic readings: a token goes on ageing while
// a laptop sleeps, and that clock does not.
func (t Token[T]) withDefaults() Token[T] {
	if t.Issued.IsZero() {
		t.Issued = time.Now()
	}
	if t.Expiry.IsZero() {
		t.Expiry = t.Issued.Add(assumedLifetime)
	}
	t.Issued, t.Expiry = t.Issued.Round(0), t.Expiry.Round(0)
	return t
}

// A Result is the answer of [Cache.Get].
type Result[T any] struct {
	Token[T]
	// Next is when to call Get again: for the refresh or, after a failure, for
	// the next try. It is set even when Get returns an error.
	Next time.Time
	// RefreshErr is why the token, which is still valid, could not be refreshed.
	RefreshErr error
}

// RequeueAfter is the time until Next, for a reconcile.Result. It is never
// zero, which would mean not to come back.
func (r Result[T]) RequeueAfter() time.Duration {
	return max(time.Until(r.Next), time.Millisecond)
}
