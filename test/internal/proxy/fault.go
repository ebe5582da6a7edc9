package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"
)

var errReplyLost = errors.New("the reply was lost")

// Traffic selects requests.
type Traffic func(*http.Request) bool

// Everything selects every request.
func Everything(*http.Request) bool { return true }

// Leases selects the requests for Leases, watches included.
func Leases(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/apis/coordination.k8s.io/") }

// Objects selects what [Leases] does not.
func Objects(r *http.Request) bool { return !Leases(r) }

// Resource selects the requests for a collection, such as "pods".
func Resource(name string) Traffic {
	return func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/"+name) }
}

// A Fault is one way to spoil some traffic.
type Fault struct {
	Traffic Traffic
	// Cut drops requests without an answer, and stalls the watches that are open.
	Cut bool
	// Delay holds each request back. A write goes on to the server even if its
	// client has given up by then.
	Delay time.Duration
	// FreezeWatches holds back what watches carry, and lets the rest through.
	FreezeWatches bool
	// WatchLag makes what watches carry so late.
	WatchLag time.Duration
	// LoseReplies lets writes commit, and then fails them.
	LoseReplies bool
}

// Inject applies a fault until heal is called.
func (p *Proxy) Inject(fault Fault) (heal func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults[&fault] = struct{}{}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.faults, &fault)
		close(p.healed)
		p.healed = make(chan struct{})
	}
}

// faultFor sums up the faults that apply to a request now.
func (p *Proxy) faultFor(request *http.Request) (sum Fault, healed <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for f := range p.faults {
		if f.Traffic(request) {
			sum.Cut, sum.Delay = sum.Cut || f.Cut, max(sum.Delay, f.Delay)
			sum.WatchLag = max(sum.WatchLag, f.WatchLag)
			sum.FreezeWatches, sum.LoseReplies = sum.FreezeWatches || f.FreezeWatches, sum.LoseReplies || f.LoseReplies
		}
	}
	return sum, p.healed
}

// stall returns once the faults on a request no longer satisfy stalled.
func (p *Proxy) stall(request *http.Request, stalled func(Fault) bool) error {
	for {
		fault, healed := p.faultFor(request)
		if !stalled(fault) {
			return nil
		}
		select {
		case <-healed:
		case <-request.Context().Done():
			return request.Context().Err()
		}
	}
}

func (p *Proxy) serve(w http.ResponseWriter, request *http.Request) {
	fault, _ := p.faultFor(request)
	if fault.Cut {
		_ = p.stall(request, func(f Fault) bool { return f.Cut })
		panic(http.ErrAbortHandler)
	}
	if request.Method != http.MethodGet {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		request = request.WithContext(p.life)
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	if sleep(request.Context(), fault.Delay) != nil {
		panic(http.ErrAbortHandler)
	}
	p.forward.ServeHTTP(w, request)
}

func sleep(ctx context.Context, duration time.Duration) error {
	if duration <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (p *Proxy) spoil(response *http.Response) error {
	request := response.Request
	if request.URL.Query().Get("watch") == "true" {
		lag := func() time.Duration { fault, _ := p.faultFor(request); return fault.WatchLag }
		response.Body = &watchBody{withLag(request.Context(), response.Body, lag), p, request}
	}
	if fault, _ := p.faultFor(request); fault.LoseReplies && request.Method != http.MethodGet {
		return errReplyLost
	}
	return nil
}

// A watchBody holds its events back while the watch is frozen, and loses none.
type watchBody struct {
	io.ReadCloser
	proxy   *Proxy
	request *http.Request
}

func (b *watchBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	if err := b.proxy.stall(b.request, func(f Fault) bool { return f.Cut || f.FreezeWatches }); err != nil {
		return 0, err
	}
	return n, err
}
