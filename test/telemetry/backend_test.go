//go:build monitoring

package telemetry

import (
	"compress/gzip"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"testing"

	otlpmetrics "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	otlptrace "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"envshard.dev/envshard/test/internal/harness"
)

// A backend is what lies behind a real Collector that runs the shipped configuration.
type backend struct {
	grpc, http string // the Collector's endpoints

	mu sync.Mutex
	// seen has "trace ID", "metric NAME", and "span KEY=VALUE" for each attribute.
	seen map[string]bool
}

func startCollector(t *testing.T) *backend {
	b := &backend{grpc: harness.FreeAddress(t), http: harness.FreeAddress(t), seen: map[string]bool{}}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if err := b.receive(r); err != nil {
			t.Errorf("cannot read what the Collector sent: %v", err)
		}
	}))
	t.Cleanup(server.Close)
	cmd := exec.Command(harness.Root(t, "bin", "tools", "collector"), "--config", harness.Root(t, "deploy", "monitoring", "collector.yaml"))
	_, grpcPort, _ := net.SplitHostPort(b.grpc)
	_, httpPort, _ := net.SplitHostPort(b.http)
	cmd.Env = []string{"TRACES_ENDPOINT=" + server.URL, "METRICS_ENDPOINT=" + server.URL, "OTLP_GRPC_PORT=" + grpcPort, "OTLP_HTTP_PORT=" + httpPort}
	harness.Spawn(t, "collector", cmd).AwaitLog("Everything is ready")
	return b
}

func (b *backend) receive(r *http.Request) error {
	unzipped, err := gzip.NewReader(r.Body)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(unzipped)
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if strings.HasSuffix(r.URL.Path, "/metrics") {
		var request otlpmetrics.ExportMetricsServiceRequest
		err := proto.Unmarshal(body, &request)
		for _, resource := range request.GetResourceMetrics() {
			for _, scope := range resource.GetScopeMetrics() {
				for _, metric := range scope.GetMetrics() {
					b.seen["metric "+metric.GetName()] = true
				}
			}
		}
		return err
	}
	var request otlptrace.ExportTraceServiceRequest
	err = proto.Unmarshal(body, &request)
	for _, resource := range request.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				b.seen["trace "+hex.EncodeToString(span.GetTraceId())] = true
				for _, a := range span.GetAttributes() {
					b.seen["span "+a.GetKey()+"="+a.GetValue().GetStringValue()] = true
				}
			}
		}
	}
	return err
}

// await waits until one of these has come through the Collector.
func (b *backend) await(t *testing.T, kind string, oneOf ...string) {
	t.Helper()
	harness.Eventually(t, "the backend has the "+kind+" "+strings.Join(oneOf, " or "), func() error {
		b.mu.Lock()
		defer b.mu.Unlock()
		found := false
		for _, item := range oneOf {
			found = found || b.seen[kind+" "+item]
		}
		return equal(found, true)
	})
}
