package sharding

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"envshard.dev/envshard/observability"
)

type transport func(*http.Request) (*http.Response, error)

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) { return t(request) }

func answering(status int, err error) transport {
	return func(*http.Request) (*http.Response, error) {
		if err != nil {
			return nil, err
		}
		return &http.Response{StatusCode: status, Body: http.NoBody}, nil
	}
}

func (l *loner) request(ctx context.Context, method string, next transport) error {
	response, err := Fence(next, l.clock, nil).RoundTrip(httptest.NewRequestWithContext(ctx, method, "/", nil))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func TestTheFenceRefusesWritesPastTheDeadline(t *testing.T) {
	l, ok := newLoner(), answering(http.StatusOK, nil)
	_, custody := l.admit()
	contexts := map[string]context.Context{
		"a reconcile": custody.Begin(l.clock()).Bind(t.Context()),
		"the library": custody.Errand(l.View()).Bind(t.Context()),
		"the leader":  l.LeaderPass().Bind(t.Context()),
	}
	for who, ctx := range contexts {
		if err := l.request(ctx, http.MethodPatch, ok); err != nil {
			t.Errorf("%s cannot write in time: %v", who, err)
		}
	}
	// The process was frozen, so the member has not noticed.
	l.now += leaseDuration
	for who, ctx := range contexts {
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
			if err := l.request(context.WithoutCancel(ctx), method, ok); !errors.Is(err, observability.ErrFenced) {
				t.Errorf("a late %s of %s gives %v", method, who, err)
			}
		}
		if err := l.request(ctx, http.MethodGet, ok); err != nil {
			t.Errorf("%s cannot read: %v", who, err)
		}
	}
	if err := l.request(t.Context(), http.MethodPatch, ok); err != nil {
		t.Errorf("a write without a pass gives %v", err)
	}
}

func TestAWriteThatWasSentIsLeftToFinish(t *testing.T) {
	l := newLoner()
	_, custody := l.admit()
	ctx := custody.Begin(l.clock()).Bind(t.Context())
	err := l.request(ctx, http.MethodPatch, func(request *http.Request) (*http.Response, error) {
		custody.Relinquished(l.clock())
		return answering(http.StatusOK, request.Context().Err())(request)
	})
	if err != nil || !errors.Is(context.Cause(ctx), errLost) {
		t.Errorf("the write gave %v, and its reconcile ended with %v", err, context.Cause(ctx))
	}
}

func TestOnlyAWriteThatMayYetCommitHoldsItsObject(t *testing.T) {
	for what, c := range map[string]struct {
		next transport
		want Action
	}{
		"success":            {answering(http.StatusOK, nil), Relinquish},
		"conflict":           {answering(http.StatusConflict, nil), Relinquish},
		"connection refused": {answering(0, &net.OpError{Op: "dial", Err: errors.New("refused")}), Relinquish},
		"connection lost":    {answering(0, io.ErrUnexpectedEOF), Wait},
		"server timeout":     {answering(http.StatusGatewayTimeout, nil), Wait},
	} {
		t.Run(what, func(t *testing.T) {
			l := newLoner()
			o, custody := l.admit()
			pass := custody.Begin(l.clock())
			_ = l.request(pass.Bind(t.Context()), http.MethodPatch, c.next)
			pass.End(l.clock())
			o.Meta.GetAnnotations()[keys.Route] = "laptop"
			l.expect(t, custody, o, c.want)
		})
	}
}

func TestBesideAKeeperALateWriteWaitsForOneRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoner(leasesOf("prod", Keeping)...)
		_, custody := l.admit()
		ctx := custody.Begin(l.clock()).Bind(t.Context())
		l.now += time.Minute
		result := make(chan error, 1)
		// The write has a clock of its own, since l.run moves the loner's.
		writer := &loner{now: l.now + time.Second}
		go func() { result <- writer.request(ctx, http.MethodPatch, answering(http.StatusOK, nil)) }()
		if synctest.Wait(); len(result) > 0 {
			t.Fatalf("the write did not wait: %v", <-result)
		}
		l.run(time.Second)
		if err := <-result; err != nil {
			t.Errorf("after the renewal the write gave %v", err)
		}
	})
}
