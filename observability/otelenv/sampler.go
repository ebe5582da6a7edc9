package otelenv

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// chooseSampler reads OTEL_TRACES_SAMPLER. The SDK does so only when it is given
// no sampler, and offers no way to wrap the one that it chose.
func chooseSampler(env *environment) sdktrace.Sampler {
	name := env.oneOf("OTEL_TRACES_SAMPLER", "always_on", "always_off", "traceidratio", "parentbased_always_on", "parentbased_always_off", "parentbased_traceidratio")
	root, parentBased := strings.CutPrefix(cmp.Or(name, "parentbased_always_on"), "parentbased_")
	sampler := sdktrace.AlwaysSample()
	switch root {
	case "always_off":
		sampler = sdktrace.NeverSample()
	case "traceidratio":
		arg := cmp.Or(setting("OTEL_TRACES_SAMPLER_ARG"), "1")
		if ratio, err := strconv.ParseFloat(arg, 64); err == nil && ratio >= 0 && ratio <= 1 {
			sampler = sdktrace.TraceIDRatioBased(ratio)
		} else {
			env.ignore("OTEL_TRACES_SAMPLER_ARG", fmt.Sprintf("it is %q: use a number from 0 to 1", arg))
		}
	}
	if parentBased {
		sampler = sdktrace.ParentBased(sampler)
	}
	return sampler
}
