package fence

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"time"

	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/observability"
)

// writeTimeout is just over the API server's own limit for a request.
const writeTimeout = 65 * time.Second

// Transport returns a transport that refuses a write whose [WritePermit] is no longer good.
// It asks when it gets the request, and again just before the first byte leaves.
// A request that opens a stream, such as an exec, counts as a write whatever its method.
//
// The permit is the one in the request's context, or else the one that fallback returns.
// A request with neither goes through untouched. fallback may be nil.
func Transport(next http.RoundTripper, clock lease.Clock, fallback func(*http.Request) *WritePermit) http.RoundTripper {
	return &transport{next: next, clock: clock, fallback: fallback}
}

type transport struct {
	next     http.RoundTripper
	clock    lease.Clock
	fallback func(*http.Request) *WritePermit
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (f *transport) WrappedRoundTripper() http.RoundTripper { return f.next }

func (f *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	stream := opensStream(request.Header)
	if !stream && (request.Method == http.MethodGet || request.Method == http.MethodHead) {
		return f.next.RoundTrip(request)
	}
	permit, _ := ctx.Value(permitKey{}).(*WritePermit)
	if permit == nil && f.fallback != nil {
		permit = f.fallback(request)
	}
	if permit == nil {
		return f.next.RoundTrip(request)
	}
	ask := permit.BeginWrite
	if stream {
		// A stream has no moment at which it commits, so a drain does not wait
		// for it. It waits for the reconcile, whose context the stream keeps.
		ask = permit.mayWrite
	}
	if err := f.await(ctx, permit, ask); err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	if stream {
		ctx, cancel := context.WithCancel(ctx)
		response, _, err := f.send(ctx, cancel, request, permit, permit.mayWrite)
		return response, err
	}
	ctx, cancel := permit.writeContext(ctx)
	response, sent, err := f.send(ctx, cancel, request, permit, permit.mayFinish)
	permit.EndWrite(sent && mayYetCommit(response, err), f.clock())
	if !sent && errors.Is(err, context.Canceled) {
		// The lapse may have come while it waited for a connection.
		if _, refusal := permit.mayWrite(f.clock()); refusal != nil {
			err = fmt.Errorf("%w: %w", observability.ErrFenced, refusal)
		}
	}
	return response, err
}

// opensStream recognises exec, attach and port-forward. client-go adds the
// Upgrade header underneath the fence, so only its lists of WebSocket or SPDY
// protocols are there to go by.
func opensStream(header http.Header) bool {
	return header.Get("Upgrade") != "" || header.Get("Sec-Websocket-Protocol") != "" || header.Get("X-Stream-Protocol-Version") != ""
}

// A question is one of the ways to ask a permit about a write.
type question func(lease.Instant) (later <-chan struct{}, err error)

// await puts a question to the permit until it has an answer, or ctx ends.
func (f *transport) await(ctx context.Context, permit *WritePermit, ask question) error {
	for {
		// A revoked permit also ends the context, and is the better explanation.
		if err := ctx.Err(); err != nil && permit.Err() == nil {
			return err
		}
		later, err := ask(f.clock())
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

// writeContext returns the context of a write that was let through. An object's write does
// not end with the reconcile's context, because hanging up would not stop the write, only hide
// when it ends. Every write ends when the Lease lapses or the member stops: nobody will wait for
// its outcome then, and a reconcile that is kept waiting would overrun.
func (p *WritePermit) writeContext(ctx context.Context) (context.Context, context.CancelFunc) {
	var cancel context.CancelFunc
	if p.access == nil {
		ctx, cancel = context.WithCancel(ctx)
	} else {
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	}
	p.fence.mu.Lock()
	defer p.fence.mu.Unlock()
	stop := context.AfterFunc(p.fence.untilLapse, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// webhookFailure matches the API server's words for a write that a webhook
// failed. The server calls webhooks while it has no request open to etcd, so
// nothing can commit after such a reply. A Status has its message as plain text
// in JSON, protobuf and CBOR alike.
var webhookFailure = regexp.MustCompile(`failed calling webhook|admission webhook \S+ denied the request|conversion webhook for .+ failed`)

// mayYetCommit reports whether a write that was sent can still take effect
// after its request has ended.
func mayYetCommit(response *http.Response, err error) bool {
	if err != nil {
		var failure *net.OpError
		return !errors.As(err, &failure) || failure.Op != "dial"
	}
	if response.StatusCode < http.StatusInternalServerError {
		return false
	}
	// Any other server error leaves it open: a timeout of etcd is a 500 too, and
	// a proxy whose upstream hung up answers 502 or 503.
	body := bufio.NewReader(response.Body)
	start, _ := body.Peek(body.Size())
	response.Body = struct {
		io.Reader
		io.Closer
	}{body, response.Body}
	return !webhookFailure.Match(start)
}
