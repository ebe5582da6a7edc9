package telemetry_test

import (
	"context"
	"fmt"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/observability"
)

// A conflict is kept even though its reconcile was not sampled.
func Example() {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithSampler(observability.Sampler(sdktrace.NeverSample())),
		sdktrace.WithSpanProcessor(spans),
	)
	recorder, err := telemetry.New(telemetry.Config{Operator: "courier", Environment: "prod", TracerProvider: provider})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer recorder.Close()

	token := telemetry.Object{Kind: "Token", Namespace: "default", Name: "ci"}
	ctx, span := recorder.Reconcile(context.Background(), "token", token)
	recorder.Conflict(ctx, token, "label removed")
	span.End(nil)

	for _, kept := range spans.Ended() {
		fmt.Println(kept.Name())
	}
	// Output: conflict
}
