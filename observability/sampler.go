package observability

import (
	"slices"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"envshard.dev/envshard/internal/telemetry/attr"
)

// Sampler keeps the span of every conflict, fenced write and write war, and
// leaves all other spans to rest. A nil rest keeps those whose parent was kept, and all roots.
func Sampler(rest sdktrace.Sampler) sdktrace.Sampler {
	if rest == nil {
		rest = sdktrace.ParentBased(sdktrace.AlwaysSample())
	}
	return sampler{rest}
}

type sampler struct{ rest sdktrace.Sampler }

func (s sampler) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if slices.Contains(p.Attributes, attr.Keep.Bool(true)) {
		return sdktrace.AlwaysSample().ShouldSample(p)
	}
	return s.rest.ShouldSample(p)
}

func (s sampler) Description() string { return "KeepConflicts{" + s.rest.Description() + "}" }
