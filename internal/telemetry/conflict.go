package telemetry

import (
	"context"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"envshard.dev/envshard/internal/telemetry/attr"
)

// Conflict reports that something else has interfered with an object, with a log
// line, a metric and a span that observability.Sampler keeps. The reason becomes a label, so
// it must be one of a few constants.
func (r *Recorder) Conflict(ctx context.Context, object Object, reason string) {
	r.conflict(ctx, object, reason)
}

func (r *Recorder) conflict(ctx context.Context, object Object, reason string, more ...attribute.KeyValue) {
	kept, span, log := r.keep(ctx, "conflict", object, append(more, attr.Reason.String(reason)))
	defer span.End()
	r.metrics.conflicts.Add(kept, 1, r.metrics.with(attr.LabelKind.String(object.Kind), attr.LabelReason.String(reason)))
	log.Info("Conflict", "reason", reason)
}

// keep starts a span that observability.Sampler keeps. The trace in ctx was sampled or dropped
// before anything went wrong, so this one starts a trace of its own, linked to it.
func (r *Recorder) keep(ctx context.Context, name string, object Object, more []attribute.KeyValue) (context.Context, trace.Span, logr.Logger) {
	options := []trace.SpanStartOption{
		trace.WithNewRoot(),
		trace.WithAttributes(append(append(r.attributes(object), more...), attr.Keep.Bool(true))...),
	}
	if cause := trace.LinkFromContext(ctx); cause.SpanContext.IsValid() {
		options = append(options, trace.WithLinks(cause))
	}
	log := r.logger(ctx).WithValues("object", object.text())
	ctx, span := r.tracer.Start(ctx, name, options...)
	if id := span.SpanContext().TraceID(); id.IsValid() {
		log = log.WithValues("keptTraceID", id.String())
	}
	return ctx, span, log
}
