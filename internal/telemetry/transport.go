package telemetry

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"envshard.dev/envshard/internal/wire"
)

// ErrFenced is wrapped by the error of a write that was refused, before it was
// sent, because its reconcile had lost the right to run.
var ErrFenced = errors.New("the write was fenced")

// lookTimeout bounds the delay that the war detector adds to a write.
const lookTimeout = 2 * time.Second

// Transport returns a transport that records every write it passes to next. Give
// it to [k8s.io/client-go/rest.Config.Wrap]. Reads pass through untouched.
//
// When writes to an object keep repeating themselves, it reads that object before
// a few of them, with the write's credentials, to see whether they are being undone.
func (r *Recorder) Transport(next http.RoundTripper) http.RoundTripper {
	return &transport{recorder: r, next: next}
}

type transport struct {
	recorder *Recorder
	next     http.RoundTripper
}

// WrappedRoundTripper lets client-go find the connections below, to close idle ones.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	request, ok := wire.ReadWrite(req)
	if !ok {
		return t.next.RoundTrip(req)
	}
	activity, active := sharedActivityOf(req.Context()).current()
	if !active && routine(request) {
		return t.next.RoundTrip(req)
	}
	ctx, span := t.recorder.tracer.Start(req.Context(), request.Verb+" "+request.FullResource(), trace.WithSpanKind(trace.SpanKindClient))
	defer span.End()

	w := t.recorder.newWrite(request, activity)
	if w.Verb == "update" && span.IsRecording() {
		w.changed = w.changedPaths(ctx)
	}
	if w.look {
		w.before = t.read(req, request.Target)
	}
	if span.SpanContext().IsValid() {
		req = req.Clone(ctx)
		propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(req.Header))
	}
	sent := time.Now()
	resp, err := t.next.RoundTrip(req)
	w.finish(resp, err, sent)
	w.record(ctx, span, req.URL)
	return resp, err
}

// routine reports whether an idle manager sends such requests: for leader
// election, and to check who scrapes its metrics.
func routine(w wire.Write) bool {
	group, _, _ := strings.Cut(w.APIVersion, "/")
	return group == "coordination.k8s.io" || group == "authentication.k8s.io" || group == "authorization.k8s.io"
}

// read returns the object that write is about to change, in the form that the
// write's reply will have, or nil.
func (t *transport) read(write *http.Request, target wire.Target) []byte {
	ctx, cancel := context.WithTimeout(write.Context(), lookTimeout)
	defer cancel()
	req := write.Clone(ctx)
	req.Method, req.Body, req.GetBody, req.ContentLength = http.MethodGet, nil, nil, 0
	req.Header.Del("Content-Type")
	req.URL.RawQuery = ""
	if target.Subresource == "status" {
		// Roles often allow writing the status but not reading it by that path.
		req.URL.Path, req.URL.RawPath = strings.TrimSuffix(req.URL.Path, "/status"), ""
	}
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil
	}
	defer resp.Body.Close()
	if body := wire.Peek(resp); resp.StatusCode == http.StatusOK {
		return body
	}
	return nil
}
