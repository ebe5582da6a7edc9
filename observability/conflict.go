package observability

import (
	"context"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"envshard.dev/envshard/observability/internal/attr"
	"envshard.dev/envshard/observability/internal/war"
)

// A War is an object on which something keeps undoing our writes.
type War struct {
	Object Object
	// Field is a path such as spec.replicas or metadata.finalizers[example.com/cleanup],
	// or "(whole object)" if the rival deletes what we create.
	Field string
	// Rival is the field manager that wrote the other value. It is empty if the
	// rival removes the field, because the server does not record who did that.
	Rival string
}

// Conflict reports that something else has interfered with an object, with a log
// line, a metric and a span that [Sampler] keeps. The reason becomes a label, so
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

// keep starts a span that Sampler keeps. The trace in ctx was sampled or dropped
// before anything went wrong, so this one starts a trace of its own, linked to it.
func (r *Recorder) keep(ctx context.Context, name string, object Object, more []attribute.KeyValue) (context.Context, trace.Span, logr.Logger) {
	options := []trace.SpanStartOption{
		trace.WithNewRoot(),
		trace.WithAttributes(append(append(r.attributes(object), more...), attr.Keep.Bool(true))...),
	}
	if cause := trace.LinkFromContext(ctx); cause.SpanContext.IsValid() {
		options = append(options, trace.WithLinks(cause))
	}
	log := r.logger(ctx).WithValues("object", object.String())
	ctx, span := r.tracer.Start(ctx, name, options...)
	if id := span.SpanContext().TraceID(); id.IsValid() {
		log = log.WithValues("keptTraceID", id.String())
	}
	return ctx, span, log
}

// warFound is called with the context of the write that showed the war.
func (r *Recorder) warFound(ctx context.Context, found war.War, news war.News) {
	w := exportWar(found)
	named := appendSet(nil, attr.Field.String(w.Field), attr.Rival.String(w.Rival))
	trace.SpanFromContext(ctx).AddEvent("write war", trace.WithAttributes(named...))
	kept, span, log := r.keep(ctx, "write war", w.Object, named)
	defer span.End()
	if news == war.Found {
		r.metrics.warsFound.Add(kept, 1, r.metrics.with(attr.LabelKind.String(w.Object.Kind)))
	}
	log.Info("Write war: our writes keep being undone", "field", w.Field, "rival", w.Rival)
	if r.config.OnWar != nil {
		r.config.OnWar(w)
	}
}

func (r *Recorder) warEnded(ended war.War) {
	w := exportWar(ended)
	r.config.Logger.Info("Write war ended", "object", w.Object.String(), "field", w.Field, "rival", w.Rival)
	if r.config.OnWarEnd != nil {
		r.config.OnWarEnd(w)
	}
}

func exportWar(w war.War) War {
	return War{
		Object: Object{APIVersion: w.APIVersion, Kind: w.Kind, Namespace: w.Namespace, Name: w.Name, UID: w.UID},
		Field:  w.Field, Rival: w.Rival,
	}
}
