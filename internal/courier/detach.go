package courier

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"
)

// What is detached from a reconcile gets detachedTimeout, but no more than
// detachedGrace once the reconcile is cancelled: the instance may be leaving.
const detachedTimeout, detachedGrace = 30 * time.Second, 3 * time.Second

// detach returns a context for what must be done about a token even if its
// reconcile has lost the right to run. It keeps the span, and is not fenced.
func detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return detachFor(ctx, detachedTimeout, detachedGrace)
}

func detachFor(ctx context.Context, timeout, grace time.Duration) (context.Context, context.CancelFunc) {
	detached, cancel := context.WithTimeout(trace.ContextWithSpan(context.Background(), trace.SpanFromContext(ctx)), timeout)
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return detached, func() {
		stop()
		cancel()
	}
}
