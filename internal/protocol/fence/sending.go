package fence

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
)

// A fencedRequest follows one request from the fence to its first byte. That can
// take many seconds, for a dial, a TLS handshake or the transport's own retries,
// and the object may get a new owner meanwhile.
type fencedRequest struct {
	// cancel ends the context under which the transport has the request.
	cancel context.CancelFunc

	mu       sync.Mutex
	progress progress
	// conn is the connection of the latest attempt.
	conn net.Conn
	// refusal says why the request must not be sent. It is never cleared.
	refusal error
}

// progress is how far the transport has got with a request. It only grows. At zero the
// transport has said nothing. Not every one does, so the request may have been sent.
type progress int

const (
	// connecting waits for a connection, so nothing has been sent.
	connecting progress = iota + 1
	// connected has had one, and may have been sent.
	connected
)

// send gives a request to the transport under ctx, and stops it before its first
// byte if the permit has gone bad. sent is false only if the server cannot have got it.
func (f *transport) send(ctx context.Context, cancel context.CancelFunc, request *http.Request, permit *WritePermit, ask question) (_ *http.Response, sent bool, _ error) {
	s := &fencedRequest{cancel: cancel}
	// While there is no connection, the caller can still give up.
	defer context.AfterFunc(request.Context(), func() { _ = s.abandon(f.await(request.Context(), permit, permit.mayWrite)) })()
	response, err := f.next.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:      func(string) { s.advance(connecting, nil, nil) },
		ConnectStart: func(_, _ string) { s.advance(connecting, nil, nil) }, // SPDY has no GetConn.
		// HTTP/2 looks at the context after this, so a refusal here spares the
		// connection, which other requests share.
		GotConn: func(info httptrace.GotConnInfo) { s.advance(connected, info.Conn, f.await(ctx, permit, ask)) },
		// Each attempt reports its host once, with all its bytes still in a buffer.
		// From here on, only closing the connection keeps them from the server.
		WroteHeaderField: func(key string, _ []string) {
			if key != "Host" && key != ":authority" {
				return
			}
			if doomed := s.advance(connected, nil, f.await(ctx, permit, ask)); doomed != nil {
				_ = doomed.Close()
			}
		},
	})))
	if refusal := s.abandon(err); refusal != nil {
		if err == nil {
			// SPDY reports no connection to close. But a command runs only once the
			// caller opens its streams, which takes this response.
			_ = response.Body.Close()
		}
		return nil, false, refusal
	}
	if err != nil {
		cancel()
		return nil, true, err
	}
	body := &cancelOnClose{response.Body, cancel}
	if upgraded, ok := response.Body.(io.Writer); ok {
		response.Body = struct {
			io.ReadCloser
			io.Writer
		}{body, upgraded}
	} else {
		response.Body = body
	}
	return response, true, nil
}

// advance notes the transport's progress, with its connection and the permit's
// refusal if there are any. It returns the connection of a refused request.
func (s *fencedRequest) advance(to progress, conn net.Conn, refusal error) (doomed net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress, s.conn = max(s.progress, to), cmp.Or(conn, s.conn)
	if s.refusal = cmp.Or(s.refusal, refusal); s.refusal == nil {
		return nil
	}
	s.cancel()
	return s.conn
}

// abandon refuses the request if it has yet to get a connection. It returns why
// the request was refused, now or earlier, or nil.
func (s *fencedRequest) abandon(cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.progress == connecting && s.refusal == nil && cause != nil {
		s.refusal = cause
		s.cancel()
	}
	return s.refusal
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b *cancelOnClose) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
