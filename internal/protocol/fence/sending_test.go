package fence_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/observability"
)

// A link is a reconcile whose writes go through net/http to a TLS server.
type link struct {
	*protocoltest.Loner
	access    *fence.Access
	permit    *fence.WritePermit
	server    *httptest.Server
	transport *http.Transport
	// handshake runs in the server, in the middle of each TLS handshake.
	handshake func()
	// frozen puts the fence's clock past the deadline, unnoticed by the member.
	frozen  atomic.Bool
	arrived atomic.Int32
}

func eachProtocol(t *testing.T, test func(*testing.T, *link)) {
	for name, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) { test(t, newLink(t, http2)) })
	}
}

func newLink(t *testing.T, http2 bool) *link {
	l := &link{Loner: protocoltest.NewLoner(), handshake: func() {}}
	l.access = l.Admit()
	l.permit = l.access.Begin(l.Clock())
	l.server = httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { l.arrived.Add(1) }))
	l.server.EnableHTTP2, l.server.Config.ErrorLog = http2, log.New(io.Discard, "", 0)
	l.server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { l.handshake(); return nil, nil }}
	l.server.StartTLS()
	t.Cleanup(l.server.Close)
	l.transport = l.server.Client().Transport.(*http.Transport)
	return l
}

// write has no body, so that the headers alone would commit it.
func (l *link) write(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodDelete, l.server.URL, nil)
	if err != nil {
		return err
	}
	response, err := fence.Transport(l.transport, func() lease.Instant {
		if l.frozen.Load() {
			return protocoltest.At(l.Now + protocoltest.LeaseDuration)
		}
		return l.Clock()
	}, nil).RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// expectUnsent checks that the server got no more writes, and that the access knows it.
func (l *link) expectUnsent(t *testing.T, earlier int32) {
	t.Helper()
	if l.server.Close(); l.arrived.Load() != earlier {
		t.Error("the write arrived")
	}
	l.permit.End(l.Clock())
	if !l.Drain(l.access) {
		t.Error("the drain waits for the write")
	}
}

func expectFenced(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, observability.ErrFenced) {
		t.Errorf("the request gave %v", err)
	}
}

func TestAWriteIsRefusedIfTheLeaseLapsesDuringItsHandshake(t *testing.T) {
	eachProtocol(t, func(t *testing.T, l *link) {
		l.handshake = func() { l.frozen.Store(true) }
		expectFenced(t, l.write(l.permit.Bind(t.Context())))
		l.expectUnsent(t, 0)
	})
}

func TestAWriteIsRefusedIfTheLeaseLapsesOnceItHasItsConnection(t *testing.T) {
	eachProtocol(t, func(t *testing.T, l *link) {
		// The fence's hooks run before the caller's.
		var conn net.Conn
		open := make(chan bool, 1)
		trace := &httptrace.ClientTrace{
			GotConn: func(info httptrace.GotConnInfo) { conn = info.Conn; l.frozen.Store(true) },
			// Without this, the test would pass whenever the cancellation outran the bytes.
			WroteHeaders: func() { open <- conn.SetDeadline(time.Time{}) == nil },
		}
		expectFenced(t, l.write(httptrace.WithClientTrace(l.permit.Bind(t.Context()), trace)))
		if <-open {
			t.Error("the connection is open, with the request ready to leave")
		}
		l.expectUnsent(t, 0)
	})
}

// Closing the connection would leave every other write on it with an unknown outcome.
func TestAWriteThatADrainWaitsForIsLeftToFinish(t *testing.T) {
	eachProtocol(t, func(t *testing.T, l *link) {
		trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
			locked := l.access.Lock()
			defer locked.Unlock()
			locked.Revoke(l.Clock())
		}}
		if err := l.write(httptrace.WithClientTrace(l.permit.Bind(t.Context()), trace)); err != nil || l.arrived.Load() != 1 {
			t.Errorf("the write gave %v, and arrived %d times", err, l.arrived.Load())
		}
	})
}

type breakableConn struct {
	net.Conn
	broken *atomic.Bool
}

func (c breakableConn) Write(p []byte) (int, error) {
	if c.broken.Swap(false) {
		return 0, io.ErrClosedPipe
	}
	return c.Conn.Write(p)
}

func TestTheTransportsOwnRetryIsFenced(t *testing.T) {
	l := newLink(t, false)
	var broken atomic.Bool
	var dials atomic.Int32
	l.transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		l.frozen.Store(dials.Add(1) > 1)
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return breakableConn{conn, &broken}, err
	}
	if err := l.write(l.permit.Bind(t.Context())); err != nil {
		t.Fatal(err)
	}
	broken.Store(true)
	expectFenced(t, l.write(l.permit.Bind(t.Context())))
	l.expectUnsent(t, 1)
}

func TestAWriteWithoutAConnectionEndsWithItsContext(t *testing.T) {
	eachProtocol(t, func(t *testing.T, l *link) {
		ctx, cancel := context.WithTimeout(l.permit.Bind(t.Context()), time.Hour)
		returned := make(chan struct{})
		l.handshake = func() { cancel(); <-returned }
		if err := l.write(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("the write gave %v", err)
		}
		close(returned)
		l.expectUnsent(t, 0)
	})
}

func TestAWriteWhoseHandshakeFailsIsKnownNotToHaveBeenSent(t *testing.T) {
	eachProtocol(t, func(t *testing.T, l *link) {
		l.transport.TLSClientConfig.ServerName = "another.invalid"
		var untrusted *tls.CertificateVerificationError
		if err := l.write(l.permit.Bind(t.Context())); !errors.As(err, &untrusted) {
			t.Errorf("the write gave %v", err)
		}
		l.expectUnsent(t, 0)
	})
}

func TestAStreamIsFencedWhateverItsMethod(t *testing.T) {
	// client-go adds the Upgrade header underneath the fence.
	for _, header := range []string{"Upgrade", "Sec-WebSocket-Protocol", "X-Stream-Protocol-Version"} {
		l := protocoltest.NewLoner()
		access := l.Admit()
		request := httptest.NewRequestWithContext(context.WithoutCancel(access.Begin(l.Clock()).Bind(t.Context())), http.MethodGet, "/", nil)
		request.Header.Set(header, "any")
		access.Close(l.Clock())
		_, err := fence.Transport(answering(http.StatusSwitchingProtocols, nil), l.Clock, nil).RoundTrip(request) //nolint:bodyclose // It has none.
		expectFenced(t, err)
	}
}

func TestAStreamOutlivesTheTimeoutOfAWrite(t *testing.T) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			go func() {
				_, _ = http.ReadRequest(bufio.NewReader(far))
				_, _ = io.WriteString(far, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
				_, _ = io.Copy(far, far)
			}()
			piped := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return near, nil }}
			var streaming context.Context
			l := protocoltest.NewLoner()
			access := l.Admit()
			request := httptest.NewRequestWithContext(access.Begin(l.Clock()).Bind(t.Context()), method, "http://server/", nil)
			request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
			response, err := fence.Transport(roundTripper(func(request *http.Request) (*http.Response, error) {
				streaming = request.Context()
				return piped.RoundTrip(request)
			}), l.Clock, nil).RoundTrip(request)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()

			time.Sleep(2 * fence.WriteTimeout)
			_, _ = response.Body.(io.Writer).Write([]byte("hello\n"))
			if echo, err := bufio.NewReader(response.Body).ReadString('\n'); echo != "hello\n" || streaming.Err() != nil {
				t.Errorf("after a %s the stream gives %q and %v, and its context %v", method, echo, err, streaming.Err())
			}
		})
	}
}

func TestAServerErrorHoldsItsObjectUnlessAWebhookCausedIt(t *testing.T) {
	for message, want := range map[string]bool{
		`Internal error occurred: failed calling webhook \"a.example.com\": connection refused`: true,
		`admission webhook \"a.example.com\" denied the request: out of order`:                  true,
		`conversion webhook for example.com/v1, Kind=Widget failed: connection refused`:         true,
		`etcdserver: request timed out`: false,
		strings.Repeat("long ", 10000):  false,
	} {
		l, status := protocoltest.NewLoner(), `{"kind":"Status","message":"`+message+`","code":500}`
		access := l.Admit()
		permit := access.Begin(l.Clock())
		response, err := fence.Transport(roundTripper(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusInternalServerError, Body: io.NopCloser(strings.NewReader(status))}, nil
		}), l.Clock, nil).RoundTrip(httptest.NewRequestWithContext(permit.Bind(t.Context()), http.MethodPatch, "/", nil))
		if err != nil {
			t.Fatal(err)
		}
		if body, err := io.ReadAll(response.Body); string(body) != status || errors.Join(err, response.Body.Close()) != nil {
			t.Errorf("the caller reads %.80q and %v", body, err)
		}
		permit.End(l.Clock())
		if ended := l.Drain(access); ended != want {
			t.Errorf("after %.80q the drain has ended: %t", message, ended)
		}
	}
}
