package telemetry_test

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/observability"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func newRecorder(t testing.TB, config telemetry.Config) *telemetry.Recorder {
	t.Helper()
	recorder, err := telemetry.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(recorder.Close)
	return recorder
}

// served returns the sum and the number of an operator's series of one metric.
func served(t *testing.T, name, operator string) (sum float64, series int) {
	t.Helper()
	families, err := metrics.Registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name && strings.Contains(m.String(), operator) {
				sum += m.GetGauge().GetValue() + m.GetCounter().GetValue()
				series++
			}
		}
	}
	return sum, series
}

func attributeOf(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	set := attribute.NewSet(span.Attributes()...)
	value, _ := set.Value(key)
	return value.AsString()
}

func TestManagersInOneProcessShareTheRegistry(t *testing.T) {
	config := telemetry.Config{Operator: rand.String(12), State: func() telemetry.State { return telemetry.State{Partitions: 128} }}
	first, _ := newRecorder(t, config), newRecorder(t, config)
	if sum, _ := served(t, "envshard_partitions", config.Operator); sum != 256 {
		t.Errorf("two instances serve %v partitions", sum)
	}
	first.Close()
	if sum, _ := served(t, "envshard_partitions", config.Operator); sum != 128 {
		t.Errorf("one instance serves %v partitions", sum)
	}
}

func TestRoutesCannotMultiplySeries(t *testing.T) {
	var state telemetry.State
	for i := range 500 {
		state.Ownerless = append(state.Ownerless, telemetry.Count{Kind: "Token", Wanted: "env" + strconv.Itoa(i), N: 1})
	}
	operator := rand.String(12)
	newRecorder(t, telemetry.Config{Operator: operator, State: func() telemetry.State { return state }})
	if sum, series := served(t, "envshard_objects_ownerless", operator); sum != 500 || series != 33 {
		t.Errorf("%v objects in %d series", sum, series)
	}
}

func TestAFencedWriteIsReportedThoughItsTraceIsDropped(t *testing.T) {
	var log strings.Builder
	spans, operator := tracetest.NewSpanRecorder(), rand.String(12)
	recorder := newRecorder(t, telemetry.Config{
		Operator:       operator,
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSampler(observability.Sampler(sdktrace.NeverSample())), sdktrace.WithSpanProcessor(spans)),
		Logger:         funcr.New(func(_, line string) { log.WriteString(line) }, funcr.Options{}),
	})
	ctx, span := recorder.Reconcile(t.Context(), "token", telemetry.Object{Kind: "Token", Namespace: "ns", Name: "ci", UID: "u1"})
	req, _ := http.NewRequestWithContext(ctx, http.MethodPatch, "https://server.invalid/apis/g.io/v1/namespaces/ns/tokens/ci/status", strings.NewReader(`{"status":{"a":1}}`))
	fence := transportFunc(func(*http.Request) (*http.Response, error) {
		return nil, fmt.Errorf("late: %w", observability.ErrFenced)
	})
	_, err := recorder.Transport(fence).RoundTrip(req) //nolint:bodyclose // There is no reply.
	span.End(err)

	if !errors.Is(err, observability.ErrFenced) || len(spans.Ended()) != 1 {
		t.Fatalf("got %v and %d spans", err, len(spans.Ended()))
	}
	kept, dropped := spans.Ended()[0], trace.SpanContextFromContext(ctx).TraceID()
	if attributeOf(kept, "envshard.write.outcome") != "fenced" || attributeOf(kept, "k8s.object.uid") != "u1" || kept.Links()[0].SpanContext.TraceID() != dropped {
		t.Errorf("kept %v, linked to %v", kept.Attributes(), kept.Links())
	}
	for _, want := range []string{"fenced", "Token ns/ci", dropped.String(), kept.SpanContext().TraceID().String()} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %q: %s", want, &log)
		}
	}
	if sum, _ := served(t, "envshard_conflicts_total", operator); sum != 1 {
		t.Errorf("counted %v conflicts", sum)
	}
}

func TestAnErrorsTextStaysOutOfItsSpan(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	recorder := newRecorder(t, telemetry.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	_, span := recorder.Reconcile(t.Context(), "token", telemetry.Object{})
	span.End(errors.New("the issuer refused hunter2"))
	got := spans.Ended()[0]
	if text := fmt.Sprint(got.Status(), got.Events(), attributeOf(got, "error.type")); attributeOf(got, "error.type") == "" || strings.Contains(text, "hunter2") {
		t.Errorf("got %s", text)
	}
}
