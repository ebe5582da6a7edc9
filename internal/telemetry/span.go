package telemetry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"envshard.dev/envshard/internal/telemetry/attr"
)

// A Span is a reconcile or a Step that is under way.
type Span struct {
	span trace.Span
	// shared is set for a reconcile.
	shared *sharedActivity
	// The rest is set for a Step.
	recorder  *Recorder
	operation Operation
	began     time.Time
	// counted says that it is about one object, and so goes into the tally.
	counted bool
}

// activity is what a context's writes are made for.
type activity struct {
	object    Object
	operation Operation
	// logged is the trace that the context's logger names already.
	logged trace.TraceID
}

func (a activity) claims() bool { return a.operation == Claim || a.operation == Takeover }

// A sharedActivity is a context's, which many goroutines may use.
type sharedActivity struct {
	mu sync.Mutex
	activity
	// outer is the reconcile that a Step is part of, or nil.
	outer *sharedActivity
	// copies are the versions that updates may build on, newest last. Only the outermost has any.
	copies []knownCopy
	// beforeEnd is set before the context is shared, if at all.
	beforeEnd func()
}

func (a *sharedActivity) outermost() *sharedActivity {
	for a.outer != nil {
		a = a.outer
	}
	return a
}

type activityKey struct{}

// sharedActivityOf returns nil outside a reconcile or a Step.
func sharedActivityOf(ctx context.Context) *sharedActivity {
	a, _ := ctx.Value(activityKey{}).(*sharedActivity)
	return a
}

// current returns a copy of the activity. The receiver may be nil.
func (a *sharedActivity) current() (activity, bool) {
	if a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.activity, true
	}
	return activity{}, false
}

// Reconcile starts the span of one reconcile. Writes made with the context it
// returns are that span's children, and the context's logger gives the trace id.
func (r *Recorder) Reconcile(ctx context.Context, controller string, object Object) (context.Context, Span) {
	ctx, span := r.tracer.Start(ctx, "reconcile")
	if span.IsRecording() {
		span.SetAttributes(append(r.attributes(object), attr.Controller.String(controller))...)
	}
	ctx, shared := r.enter(ctx, span, object, "")
	return ctx, Span{span: span, shared: shared}
}

// Saw takes the version at which a reconcile has read its object. Its writes
// from then on, outside any Step, are judged against that in place of
// [Object.ResourceVersion].
func (s Span) Saw(resourceVersion string) {
	if s.shared != nil {
		s.shared.mu.Lock()
		defer s.shared.mu.Unlock()
		s.shared.object.ResourceVersion = resourceVersion
	}
}

// End ends the span. It records the type of err and not its text, in which the
// API server or an issuer may have quoted a value.
func (s Span) End(err error) {
	if s.span == nil {
		return
	}
	if err != nil && s.span.IsRecording() {
		fail(s.span, errorType(err))
	}
	if s.recorder != nil {
		m := s.recorder.metrics
		// The span in the context becomes the exemplar.
		m.operations.Record(trace.ContextWithSpan(context.Background(), s.span), time.Since(s.began).Seconds(),
			m.with(attr.LabelOperation.String(string(s.operation)), result(err)))
	}
	if s.counted && err == nil {
		s.recorder.steps.add(s.operation)
	}
	if s.shared != nil && s.shared.beforeEnd != nil {
		s.shared.beforeEnd()
	}
	s.span.End()
}

func (r *Recorder) enter(ctx context.Context, span trace.Span, object Object, operation Operation) (context.Context, *sharedActivity) {
	parent := sharedActivityOf(ctx)
	outer, _ := parent.current()
	id := span.SpanContext().TraceID()
	if id.IsValid() && id != outer.logged {
		ctx = logr.NewContext(ctx, r.logger(ctx).WithValues("traceID", id.String()))
	}
	if object.Name == "" {
		object = outer.object
	}
	shared := &sharedActivity{activity: activity{object: object, operation: operation, logged: id}, outer: parent}
	return context.WithValue(ctx, activityKey{}, shared), shared
}

func (r *Recorder) logger(ctx context.Context) logr.Logger {
	if log, err := logr.FromContext(ctx); err == nil {
		return log
	}
	return r.config.Logger
}

// attributes says who acts, and on what.
func (r *Recorder) attributes(object Object) []attribute.KeyValue {
	return appendSet(make([]attribute.KeyValue, 0, 24),
		attr.Operator.String(r.config.Operator), attr.Environment.String(r.config.Environment), attr.Instance.String(*r.instance.Load()),
		attr.Kind.String(object.Kind), attr.Namespace.String(object.Namespace), attr.Name.String(object.Name), attr.UID.String(string(object.UID)))
}

// appendSet appends the string attributes that are not empty.
func appendSet(to []attribute.KeyValue, attributes ...attribute.KeyValue) []attribute.KeyValue {
	for _, a := range attributes {
		if a.Value.AsString() != "" {
			to = append(to, a)
		}
	}
	return to
}

func fail(span trace.Span, errorType string) {
	span.SetAttributes(attr.ErrorType.String(errorType))
	span.SetStatus(codes.Error, errorType)
}

func errorType(err error) string {
	switch reason := apierrors.ReasonForError(err); {
	case reason != "":
		return string(reason)
	case errors.Is(err, ErrFenced):
		return "Fenced"
	case errors.Is(err, context.Canceled):
		return "Canceled"
	case errors.Is(err, context.DeadlineExceeded):
		return "DeadlineExceeded"
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("%T", err)
}
