// Package observability has what an operator needs to fit envshard's traces and
// metrics into telemetry of its own.
//
// Package controller records by itself, so most operators never import this one.
// docs/telemetry.md lists every span, attribute and metric.
package observability

import (
	"go.opentelemetry.io/otel/metric"

	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/internal/telemetry/served"
)

// ErrFenced is wrapped by the error of a write that was refused, before it was
// sent, because its reconcile had lost the right to run.
var ErrFenced = telemetry.ErrFenced

// DefaultMeterProvider returns the provider whose metrics appear on
// controller-runtime's /metrics. A process has one, however many managers it runs.
func DefaultMeterProvider() (metric.MeterProvider, error) { return served.Provider() }
