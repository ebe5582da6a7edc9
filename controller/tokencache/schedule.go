package tokencache

import (
	"errors"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// minRefresh keeps an issuer of nearly expired tokens from causing a hot loop.
	minRefresh = 500 * time.Millisecond
	// maxLifetime is the most of a token's lifetime that the refresh counts on.
	maxLifetime = 24 * time.Hour

	minRetry = time.Second
	maxRetry = time.Minute
	// maxRetryAfter keeps one absurd reply from stopping a token for good.
	maxRetryAfter = 24 * time.Hour
)

// refreshTime lies between half and three quarters of the lifetime. The jitter
// is a hash, not a random number, so that the object's next owner arrives at
// the same time and a handover causes no refresh.
func refreshTime(s slot, issued, expiry time.Time) time.Time {
	var uid types.UID
	if s.owner != nil {
		uid = s.owner.UID
	}
	hash := xxhash.Sum64(fmt.Appendf(nil, "%s/%s/%d", uid, s.name, expiry.Unix()))
	jitter := float64(hash) / (1 << 64)
	lifetime := min(expiry.Sub(issued), maxLifetime)
	return issued.Add(lifetime/2 + time.Duration(jitter*float64(lifetime/4)))
}

// RetryAfter marks a fetch's error with the delay that the issuer asked for, as
// in a Retry-After header. The API server's errors carry theirs already.
func RetryAfter(err error, delay time.Duration) error {
	if err == nil {
		return nil
	}
	return &delayedError{err, delay}
}

type delayedError struct {
	error
	delay time.Duration
}

func (e *delayedError) Unwrap() error { return e.error }

// retryDelay doubles with each failure in a row. Jitter only ever adds to it,
// so no retry comes before the issuer's time.
func retryDelay(err error, failures int) time.Duration {
	delay := min(minRetry<<min(failures-1, 10), maxRetry)
	if delayed, ok := errors.AsType[*delayedError](err); ok {
		delay = max(delay, delayed.delay)
	} else if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		delay = max(delay, time.Duration(seconds)*time.Second)
	}
	return wait.Jitter(min(delay, maxRetryAfter), 0.25)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
