package fence_test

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

	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/observability"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (t roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return t(request) }

func answering(status int, err error) roundTripper {
	return func(*http.Request) (*http.Response, error) {
		if err != nil {
			return nil, err
		}
		return &http.Response{StatusCode: status, Body: http.NoBody}, nil
	}
}

func send(ctx context.Context, l *protocoltest.Loner, method string, next roundTripper) error {
	response, err := fence.Transport(next, l.Clock, nil).RoundTrip(httptest.NewRequestWithContext(ctx, method, "/", nil))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func TestTheFenceRefusesWritesPastTheDeadline(t *testing.T) {
	l, ok := protocoltest.NewLoner(), answering(http.StatusOK, nil)
	access := l.Admit()
	contexts := map[string]context.Context{
		"a reconcile": access.Begin(l.Clock()).Bind(t.Context()),
		"the library": access.PatchPermit(l.View()).Bind(t.Context()),
		"the leader":  l.Fence().LeaderPermit().Bind(t.Context()),
	}
	for who, ctx := range contexts {
		if err := send(ctx, l, http.MethodPatch, ok); err != nil {
			t.Errorf("%s cannot write in time: %v", who, err)
		}
	}
	// The process was frozen, so the member has not noticed.
	l.Now += protocoltest.LeaseDuration
	for who, ctx := range contexts {
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
			if err := send(context.WithoutCancel(ctx), l, method, ok); !errors.Is(err, observability.ErrFenced) {
				t.Errorf("a late %s of %s gives %v", method, who, err)
			}
		}
		if err := send(ctx, l, http.MethodGet, ok); err != nil {
			t.Errorf("%s cannot read: %v", who, err)
		}
	}
	if err := send(t.Context(), l, http.MethodPatch, ok); err != nil {
		t.Errorf("a write without a permit gives %v", err)
	}
}

func TestAWriteThatWasSentIsLeftToFinish(t *testing.T) {
	l := protocoltest.NewLoner()
	access := l.Admit()
	ctx := access.Begin(l.Clock()).Bind(t.Context())
	err := send(ctx, l, http.MethodPatch, func(request *http.Request) (*http.Response, error) {
		access.Close(l.Clock())
		return answering(http.StatusOK, request.Context().Err())(request)
	})
	if err != nil || !errors.Is(context.Cause(ctx), fence.ErrLost) {
		t.Errorf("the write gave %v, and its reconcile ended with %v", err, context.Cause(ctx))
	}
}

func TestOnlyAWriteThatMayYetCommitHoldsItsObject(t *testing.T) {
	for what, c := range map[string]struct {
		next  roundTripper
		ended bool
	}{
		"success":            {answering(http.StatusOK, nil), true},
		"conflict":           {answering(http.StatusConflict, nil), true},
		"connection refused": {answering(0, &net.OpError{Op: "dial", Err: errors.New("refused")}), true},
		"connection lost":    {answering(0, io.ErrUnexpectedEOF), false},
		"server timeout":     {answering(http.StatusGatewayTimeout, nil), false},
	} {
		t.Run(what, func(t *testing.T) {
			l := protocoltest.NewLoner()
			access := l.Admit()
			permit := access.Begin(l.Clock())
			_ = send(permit.Bind(t.Context()), l, http.MethodPatch, c.next)
			permit.End(l.Clock())
			if ended := l.Drain(access); ended != c.ended {
				t.Errorf("the drain has ended: %t", ended)
			}
		})
	}
}

func TestBesideAKeeperALateWriteWaitsForOneRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := protocoltest.NewLoner(protocoltest.LeasesOf("prod", format.Keeping)...)
		access := l.Admit()
		ctx := access.Begin(l.Clock()).Bind(t.Context())
		l.Now += time.Minute
		result := make(chan error, 1)
		// The write has a clock of its own, since l.run moves the loner's.
		writer := &protocoltest.Loner{Now: l.Now + time.Second}
		go func() { result <- send(ctx, writer, http.MethodPatch, answering(http.StatusOK, nil)) }()
		if synctest.Wait(); len(result) > 0 {
			t.Fatalf("the write did not wait: %v", <-result)
		}
		l.RunFor(time.Second)
		if err := <-result; err != nil {
			t.Errorf("after the renewal the write gave %v", err)
		}
	})
}
