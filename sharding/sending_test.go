package sharding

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

	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/observability"
)

// A link is a reconcile whose writes go through net/http to a TLS server.
type link struct {
	*loner
	object    Object
	custody   *Custody
	pass      *Pass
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
	l := &link{loner: newLoner(), handshake: func() {}}
	l.object, l.custody = l.admit()
	l.pass = l.custody.Begin(l.clock())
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
	response, err := Fence(l.transport, func() lease.Instant {
		if l.frozen.Load() {
			return at(l.now + leaseDuration)
		}
		return l.clock()
	}, nil).RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// expectUnsent checks that the server got no more writes, and that the custody knows it.
func (l *link) expectUnsent(t *testing.T, earlier int32) {
	t.Helper()
	if l.server.Close(); l.arrived.Load() != earlier {
		t.Error("the write arrived")
	}
	l.pass.End(l.clock())
	l.object.Meta.GetAnnotations()[keys.Route] = "laptop"
	l.expect(t, l.custody, l.object, Relinquish)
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
		expectFenced(t, l.write(l.pass.Bind(t.Context())))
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
		expectFenced(t, l.write(httptrace.WithClientTrace(l.pass.Bind(t.Context()), trace)))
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
			l.gate.mu.Lock()
			defer l.gate.mu.Unlock()
			l.custody.revoke(errDrained, l.clock())
		}}
		if err := l.write(httptrace.WithClientTrace(l.pass.Bind(t.Context()), trace)); err != nil || l.arrived.Load() != 1 {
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
	if err := l.write(l.pass.Bind(t.Context())); err != nil {
		t.Fatal(err)
	}
	broken.Store(true)
	expectFenced(t, l.write(l.pass.Bind(t.Context())))
	l.expectUnsent(t, 1)
}

func TestAWriteWithoutAConnectionEndsWithItsContext(t *testing.T) {
	eachProtocol(t, func(t *testing.T, l *link) {
		ctx, cancel := context.WithTimeout(l.pass.Bind(t.Context()), time.Hour)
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
		if err := l.write(l.pass.Bind(t.Context())); !errors.As(err, &untrusted) {
			t.Errorf("the write gave %v", err)
		}
		l.expectUnsent(t, 0)
	})
}

func TestAStreamIsFencedWhateverItsMethod(t *testing.T) {
	// client-go adds the Upgrade header underneath the fence.
	for _, header := range []string{"Upgrade", "Sec-WebSocket-Protocol", "X-Stream-Protocol-Version"} {
		l := newLoner()
		_, custody := l.admit()
		request := httptest.NewRequestWithContext(context.WithoutCancel(custody.Begin(l.clock()).Bind(t.Context())), http.MethodGet, "/", nil)
		request.Header.Set(header, "any")
		custody.Relinquished(l.clock())
		_, err := Fence(answering(http.StatusSwitchingProtocols, nil), l.clock, nil).RoundTrip(request) //nolint:bodyclose // It has none.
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
			l := newLoner()
			_, custody := l.admit()
			request := httptest.NewRequestWithContext(custody.Begin(l.clock()).Bind(t.Context()), method, "http://server/", nil)
			request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
			response, err := Fence(transport(func(request *http.Request) (*http.Response, error) {
				streaming = request.Context()
				return piped.RoundTrip(request)
			}), l.clock, nil).RoundTrip(request)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()

			time.Sleep(2 * writeTimeout)
			_, _ = response.Body.(io.Writer).Write([]byte("hello\n"))
			if echo, err := bufio.NewReader(response.Body).ReadString('\n'); echo != "hello\n" || streaming.Err() != nil {
				t.Errorf("after a %s the stream gives %q and %v, and its context %v", method, echo, err, streaming.Err())
			}
		})
	}
}

func TestAServerErrorHoldsItsObjectUnlessAWebhookCausedIt(t *testing.T) {
	for message, want := range map[string]Action{
		`Internal error occurred: failed calling webhook \"a.example.com\": connection refused`: Relinquish,
		`admission webhook \"a.example.com\" denied the request: out of order`:                  Relinquish,
		`conversion webhook for example.com/v1, Kind=Widget failed: connection refused`:         Relinquish,
		`etcdserver: request timed out`: Wait,
		strings.Repeat("long ", 10000):  Wait,
	} {
		l, status := newLoner(), `{"kind":"Status","message":"`+message+`","code":500}`
		o, custody := l.admit()
		pass := custody.Begin(l.clock())
		response, err := Fence(transport(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusInternalServerError, Body: io.NopCloser(strings.NewReader(status))}, nil
		}), l.clock, nil).RoundTrip(httptest.NewRequestWithContext(pass.Bind(t.Context()), http.MethodPatch, "/", nil))
		if err != nil {
			t.Fatal(err)
		}
		if body, err := io.ReadAll(response.Body); string(body) != status || errors.Join(err, response.Body.Close()) != nil {
			t.Errorf("the caller reads %.80q and %v", body, err)
		}
		pass.End(l.clock())
		o.Meta.GetAnnotations()[keys.Route] = "laptop"
		if got, _ := custody.Next(o, l.clock()); got.Action != want {
			t.Errorf("after %.80q the step is %s, want %s", message, got.Action, want)
		}
	}
}
