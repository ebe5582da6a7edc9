package courier

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

// meterName is the scope of courier's metrics. Queries may name it, so it does not follow the import path.
const meterName = "envshard.dev/envshard/controller/courier"

// overdue counts the instance's Tokens whose token has less than a fifth of its lifetime
// left. A refresh is due while at least a quarter is left, so these have missed theirs,
// whether they last for seconds or for days.
//
// It counts when the metric is read, so a Token shows even if no reconcile gets to it.
type overdue struct {
	mu     sync.Mutex
	tokens map[types.UID]deadlines
}

type deadlines struct{ expiring, expired time.Time }

func newOverdue(meters metric.MeterProvider) (*overdue, error) {
	o := &overdue{tokens: map[types.UID]deadlines{}}
	_, err := meters.Meter(meterName).Int64ObservableUpDownCounter("courier.overdue_tokens",
		metric.WithDescription("Tokens that have missed their refresh, and are in the last fifth of their lifetime or past it."),
		metric.WithInt64Callback(func(_ context.Context, observer metric.Int64Observer) error {
			expiring, expired := o.count(time.Now())
			observer.Observe(expiring, metric.WithAttributes(attribute.String("state", "expiring")))
			observer.Observe(expired, metric.WithAttributes(attribute.String("state", "expired")))
			return nil
		}))
	return o, err
}

// track notes a Token's current token, which may be nil. A suspended one is meant to run out.
func (o *overdue) track(ctx context.Context, token *v1alpha1.Token, current *grant) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		// The Token may have been released already, and nothing would forget it again.
	case current == nil || token.Spec.Suspend:
		delete(o.tokens, token.UID)
	default:
		o.tokens[token.UID] = deadlines{current.Expiry.Add(-current.Expiry.Sub(current.Issued) / 5), current.Expiry}
	}
}

func (o *overdue) forget(token *v1alpha1.Token) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.tokens, token.UID)
}

func (o *overdue) count(now time.Time) (expiring, expired int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, at := range o.tokens {
		switch {
		case !now.Before(at.expired):
			expired++
		case !now.Before(at.expiring):
			expiring++
		}
	}
	return expiring, expired
}
