package sharding

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/observability"
)

// writeTimeout is just over the API server's own limit for a request.
const writeTimeout = 65 * time.Second

type passKey struct{}

// Bind returns a context with the values of ctx, under which [Fence] checks
// every write against the pass. A reconcile's ends when the pass is revoked,
// and not when ctx does or the reconcile returns.
func (p *Pass) Bind(ctx context.Context) context.Context {
	if p.life == nil {
		return context.WithValue(ctx, passKey{}, p)
	}
	return &passContext{Context: p.life, pass: p, values: ctx}
}

type passContext struct {
	context.Context
	pass   *Pass
	values context.Context
}

func (c *passContext) Value(key any) any {
	if key == (passKey{}) {
		return c.pass
	}
	// The pass answers first, for the key by which context.Cause finds it.
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.values.Value(key)
}

// Fence returns a transport that refuses a write whose context has a [Pass]
// that is no longer good. Requests without a pass go through untouched.
func Fence(next http.RoundTripper, clock lease.Clock) http.RoundTripper {
	return &fence{next: next, clock: clock}
}

type fence struct {
	next  http.RoundTripper
	clock lease.Clock
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (f *fence) WrappedRoundTripper() http.RoundTripper { return f.next }

func (f *fence) RoundTrip(request *http.Request) (*http.Response, error) {
	pass, _ := request.Context().Value(passKey{}).(*Pass)
	if pass == nil || request.Method == http.MethodGet || request.Method == http.MethodHead {
		return f.next.RoundTrip(request)
	}
	if err := f.begin(request.Context(), pass); err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	ctx, cancel := pass.gate.detach(request.Context())
	response, err := f.next.RoundTrip(request.WithContext(ctx))
	pass.EndWrite(unknownOutcome(response, err), f.clock())
	if err != nil {
		cancel()
		return nil, err
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		// The body is a connection, which must keep its type and outlive us.
		context.AfterFunc(request.Context(), cancel)
		return response, nil
	}
	response.Body = &cancelOnClose{response.Body, cancel}
	return response, nil
}

// detach returns the context of a write that was let through. Hanging up would
// not stop it, only hide when it ends. Once the member has stopped nobody needs
// to know that, and waiting would hold up the process's exit.
func (g *gate) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	stop := context.AfterFunc(g.life, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (f *fence) begin(ctx context.Context, pass *Pass) error {
	for {
		if err := ctx.Err(); err != nil && pass.Err() == nil {
			return err
		}
		later, err := pass.BeginWrite(f.clock())
		if err != nil {
			return fmt.Errorf("%w: %w", observability.ErrFenced, err)
		}
		if later == nil {
			return nil
		}
		select {
		case <-later:
		case <-ctx.Done():
		}
	}
}

// unknownOutcome reports whether a write may commit after its request has ended.
func unknownOutcome(response *http.Response, err error) bool {
	if err != nil {
		var failure *net.OpError
		return !errors.As(err, &failure) || failure.Op != "dial"
	}
	// The API server reports a timeout of etcd as 500, and a proxy whose
	// upstream hung up answers 502 or 503.
	return response.StatusCode >= http.StatusInternalServerError
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b *cancelOnClose) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
