package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"envshard.dev/envshard/internal/telemetry/attr"
)

// An Operation is a step in an object's ownership. Its value names its span.
type Operation string

// The operations.
const (
	Claim         Operation = "claim"
	Handover      Operation = "handover"
	Takeover      Operation = "takeover"
	PartitionMove Operation = "partition move"
	Finalize      Operation = "finalize"
	Repair        Operation = "repair"
)

// A Step is one Operation and the reason for it.
type Step struct {
	Operation Operation
	// Object is zero if the step concerns no single object.
	Object Object
	Reason string
	// From and To are environments. Either may be empty.
	From, To string
	// Since is when the step began, if that was before [Recorder.Begin]: a
	// handover starts with the wait for its reconciles.
	Since time.Time
}

// Begin starts the span of a Step, and logs it in the same words. One about a
// single object is logged at verbosity 1, and otherwise only counted.
func (r *Recorder) Begin(ctx context.Context, step Step) (context.Context, Span) {
	if step.Since.IsZero() {
		step.Since = time.Now()
	}
	ctx, span := r.tracer.Start(ctx, string(step.Operation), trace.WithTimestamp(step.Since))
	if span.IsRecording() {
		span.SetAttributes(appendSet(r.attributes(step.Object),
			attr.Reason.String(step.Reason), attr.From.String(step.From), attr.To.String(step.To),
			attr.Transfer.String(r.transfer(step)))...)
	}
	ctx, _ = r.enter(ctx, span, step.Object, step.Operation)
	values := []any{"operation", string(step.Operation), "reason", step.Reason}
	log, counted := r.logger(ctx), step.Object.Name != ""
	if counted {
		log, values = log.V(1), append(values, "object", step.Object.text())
	}
	if step.From != "" {
		values = append(values, "from", step.From)
	}
	if step.To != "" {
		values = append(values, "to", step.To)
	}
	log.Info("Ownership step", values...)
	return ctx, Span{span: span, recorder: r, operation: step.Operation, began: step.Since, counted: counted}
}

// transfer returns a key that the giver and the receiver of an object each work
// out alone. It leaves out the giver, whose claim is gone when the receiver looks.
func (r *Recorder) transfer(step Step) string {
	switch {
	case step.Object.UID == "":
		return ""
	case step.Operation == Handover:
		return string(step.Object.UID) + "/" + step.To
	case step.Operation == Claim, step.Operation == Takeover:
		return string(step.Object.UID) + "/" + r.config.Environment
	}
	return ""
}
