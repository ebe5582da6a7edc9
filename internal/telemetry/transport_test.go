package telemetry_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"envshard.dev/envshard/internal/telemetry"
)

// benchmarkReply is a custom resource of 2 KB, with the keys in the server's order.
const benchmarkReply = `{"apiVersion":"g.io/v1","kind":"Token","metadata":{"annotations":{"op.envshard.dev/claim":"prod/0123456789abcdef"},` +
	`"creationTimestamp":"2020-01-01T00:00:00Z","finalizers":["op.envshard.dev/finalizer"],"generation":1,` +
	`"labels":{"op.envshard.dev/holder":"prod","op.envshard.dev/partition":"17"},"managedFields":[` +
	`{"apiVersion":"g.io/v1","fieldsType":"FieldsV1","fieldsV1":{"f:spec":{".":{},"f:items":{}}},"manager":"kubectl","operation":"Update","time":"2020-01-01T00:00:00Z"},` +
	`{"apiVersion":"g.io/v1","fieldsType":"FieldsV1","fieldsV1":{"f:metadata":{"f:annotations":{".":{},"f:op.envshard.dev/claim":{}},` +
	`"f:finalizers":{".":{},"v:\"op.envshard.dev/finalizer\"":{}},"f:labels":{".":{},"f:op.envshard.dev/holder":{},"f:op.envshard.dev/partition":{}}}},` +
	`"manager":"op.envshard.dev","operation":"Update","time":"2020-01-01T00:00:00Z"},` +
	`{"apiVersion":"g.io/v1","fieldsType":"FieldsV1","fieldsV1":{"f:status":{".":{},"f:count":{},"f:phase":{}}},"manager":"op","operation":"Update","subresource":"status","time":%q}],` +
	`"name":"ci","namespace":"ns","resourceVersion":"VERSION","uid":"u1"},"spec":{"items":[%s{}]},"status":{"count":1,"phase":"Ready"}}`

// BenchmarkReconcileWithOneWrite measures what the Recorder adds, with a server that costs nothing.
func BenchmarkReconcileWithOneWrite(b *testing.B) {
	now := time.Now().UTC()
	header := http.Header{"Date": {now.Format(http.TimeFormat)}, "Audit-Id": {"id"}}
	head, tail, _ := strings.Cut(fmt.Sprintf(benchmarkReply, now.Format(time.RFC3339), strings.Repeat(`{"name":"item","value":"0123456789"},`, 25)), "VERSION")
	for _, c := range []struct {
		name     string
		provider trace.TracerProvider
	}{
		{"bare", nil},
		{"metrics", noop.NewTracerProvider()},
		{"spans", sdktrace.NewTracerProvider(sdktrace.WithSyncer(tracetest.NewNoopExporter()))},
	} {
		b.Run(c.name, func(b *testing.B) {
			version := 0
			var transport http.RoundTripper = transportFunc(func(*http.Request) (*http.Response, error) {
				version++
				reply := []byte(head + strconv.Itoa(version) + tail)
				return &http.Response{StatusCode: http.StatusOK, Header: header, ContentLength: int64(len(reply)), Body: io.NopCloser(bytes.NewReader(reply))}, nil
			})
			recorder := newRecorder(b, telemetry.Config{TracerProvider: c.provider})
			if c.provider != nil {
				transport = recorder.Transport(transport)
			}
			b.ReportAllocs()
			for b.Loop() {
				ctx, span, seen := b.Context(), telemetry.Span{}, strconv.Itoa(version)
				if c.provider != nil {
					ctx, span = recorder.Reconcile(ctx, "token", telemetry.Object{Kind: "Token", Namespace: "ns", Name: "ci", ResourceVersion: seen})
				}
				req, _ := http.NewRequestWithContext(ctx, http.MethodPatch, "https://server.invalid/apis/g.io/v1/namespaces/ns/tokens/ci/status",
					strings.NewReader(`{"status":{"phase":"Ready","count":`+seen+`}}`))
				req.Header.Set("User-Agent", "op/v1")
				resp, err := transport.RoundTrip(req)
				if err != nil {
					b.Fatal(err)
				}
				_ = resp.Body.Close()
				span.End(nil)
			}
		})
	}
}
