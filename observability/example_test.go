package observability_test

import (
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"envshard.dev/envshard/observability"
)

func ExampleSampler() {
	// One reconcile in a hundred is kept, and every conflict.
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithSampler(observability.Sampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0.01)))),
	)
	otel.SetTracerProvider(provider)
}
