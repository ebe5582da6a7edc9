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
func chooseSampler() (sdktrace.Sampler, error) {
	name := cmp.Or(setting("OTEL_TRACES_SAMPLER"), "parentbased_always_on")
	root, parentBased := strings.CutPrefix(name, "parentbased_")
	var sampler sdktrace.Sampler
	switch root {
	case "always_on":
		sampler = sdktrace.AlwaysSample()
	case "always_off":
		sampler = sdktrace.NeverSample()
	case "traceidratio":
		arg := cmp.Or(setting("OTEL_TRACES_SAMPLER_ARG"), "1")
		ratio, err := strconv.ParseFloat(arg, 64)
		if inRange := ratio >= 0 && ratio <= 1; err != nil || !inRange {
			return nil, fmt.Errorf("OTEL_TRACES_SAMPLER_ARG is %q: use a number from 0 to 1", arg)
		}
		sampler = sdktrace.TraceIDRatioBased(ratio)
	default:
		return nil, fmt.Errorf("OTEL_TRACES_SAMPLER is %q: use always_on, always_off or traceidratio, with or without parentbased_ before it", name)
	}
	if parentBased {
		sampler = sdktrace.ParentBased(sampler)
	}
	return sampler, nil
}
