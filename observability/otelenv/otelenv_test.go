package otelenv

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"

	"envshard.dev/envshard/internal/telemetry"
)

// setEnv replaces all OTEL_* variables with the NAME=value pairs given.
func setEnv(t *testing.T, pairs ...string) {
	t.Helper()
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv("OTEL_"+name, value)
	}
}

func TestChoiceOfExporters(t *testing.T) {
	const endpoint = "EXPORTER_OTLP_ENDPOINT=http://collector.invalid"
	for env, want := range map[string]string{
		"":                            "",
		"EXPORTER_OTLP_PROTOCOL=grpc": "",
		endpoint:                      overHTTP,
		endpoint + " EXPORTER_OTLP_PROTOCOL=grpc":                                             overGRPC,
		endpoint + " EXPORTER_OTLP_PROTOCOL=grpc EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf": overHTTP,
		endpoint + " TRACES_EXPORTER=none":                                                    "",
		endpoint + " SDK_DISABLED=TRUE":                                                       "",
		"EXPORTER_OTLP_METRICS_ENDPOINT=http://collector.invalid":                             "",
		"EXPORTER_OTLP_ENDPOINT=dns:///collector.invalid:4317 EXPORTER_OTLP_PROTOCOL=grpc":    overGRPC,
		endpoint + " EXPORTER_OTLP_PROTOCOL=grpc EXPORTER_OTLP_TRACES_PROTOCOL=http/json":     overGRPC,
		"TRACES_EXPORTER=zipkin":                                                              "",
		"TRACES_EXPORTER=zipkin,console":                                                      toConsole,
		"TRACES_EXPORTER=otlp EXPORTER_OTLP_ENDPOINT=collector.invalid:4318":                  "",
		"TRACES_EXPORTER=Console,otlp,console":                                                toConsole + " " + overHTTP,
	} {
		setEnv(t, strings.Fields(env)...)
		ways, err := exporters(&environment{}, "TRACES", func(way string) (string, error) { return way, nil })
		if got := strings.Join(ways, " "); got != want || err != nil {
			t.Errorf("with %q: got %q, %v; want %q", env, got, err, want)
		}
	}
}

func TestABadSettingIsLoggedAndIgnored(t *testing.T) {
	for _, bad := range [][]string{
		{"TRACES_EXPORTER=zipkin"},
		{"METRICS_EXPORTER=statsd,none"},
		{"SDK_DISABLED=maybe"},
		{"EXPORTER_OTLP_PROTOCOL=http/json"},
		{"EXPORTER_OTLP_TRACES_PROTOCOL=smoke"},
		{"EXPORTER_OTLP_METRICS_ENDPOINT=user:hunter2@collector.invalid:4318", "METRICS_EXPORTER=otlp"},
		{"TRACES_SAMPLER=sometimes"},
		{"TRACES_SAMPLER_ARG=NaN", "TRACES_SAMPLER=traceidratio"},
		{"RESOURCE_ATTRIBUTES=team"},
	} {
		var arrived atomic.Bool
		collector := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived.Store(true) }))
		t.Cleanup(collector.Close)
		setEnv(t, append([]string{"EXPORTER_OTLP_ENDPOINT=" + collector.URL, "METRICS_EXPORTER=none"}, bad...)...)
		var log string
		providers, err := Setup(logr.NewContext(t.Context(), funcr.New(func(_, line string) { log += line }, funcr.Options{})), Service{})
		if err != nil {
			t.Errorf("with %q: %v", bad, err)
			continue
		}
		_, span := providers.TracerProvider.Tracer("test").Start(t.Context(), "work")
		span.End()
		if err := providers.shutdown(t.Context()); err != nil || !arrived.Load() {
			t.Errorf("with %q, no span arrived: %v", bad, err)
		}
		if name, _, _ := strings.Cut(bad[0], "="); strings.Count(log, `"OTEL_`+name+`"`) != 1 || strings.Contains(log, "hunter2") {
			t.Errorf("with %q, the log is %s", bad, log)
		}
	}
}

func TestShutdownFlushesWhatTheSamplerKept(t *testing.T) {
	var mu sync.Mutex
	received := map[string]string{}
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		received[r.URL.Path] += string(body)
	}))
	defer collector.Close()
	setEnv(t, "EXPORTER_OTLP_ENDPOINT="+collector.URL, "TRACES_SAMPLER=always_off", "SERVICE_NAME=renamed")

	providers, err := Setup(t.Context(), Service{Name: "original"})
	if err != nil {
		t.Fatal(err)
	}
	recorder, err := telemetry.New(telemetry.Config{TracerProvider: providers.TracerProvider, MeterProvider: providers.MeterProvider})
	if err != nil {
		t.Fatal(err)
	}
	ctx, span := recorder.Reconcile(t.Context(), "token", telemetry.Object{})
	recorder.Conflict(ctx, telemetry.Object{}, "label removed")
	span.End(nil)
	if err := providers.shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}

	mu.Lock()
	defer mu.Unlock()
	has := func(path string, texts ...string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(received[path], text) })
	}
	if !has("/v1/traces", "label removed") || !has("/v1/traces", "renamed") || has("/v1/traces", "reconcile", "original") {
		t.Errorf("traces: %q", received["/v1/traces"])
	}
	if !has("/v1/metrics", "envshard.conflicts") {
		t.Errorf("metrics: %q", received["/v1/metrics"])
	}
}

func TestShutdownGivesUpOnAnExporterThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		hang := func(context.Context) error { <-release; return nil }
		p := &Providers{shutdowns: []func(context.Context) error{hang, hang}}
		start := time.Now()
		if err := p.Shutdown(); err == nil || time.Since(start) != flushTimeout {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}
