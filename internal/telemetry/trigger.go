package telemetry

import (
	"context"
	"sync"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/runtime"

	"envshard.dev/envshard/internal/telemetry/attr"
	"envshard.dev/envshard/internal/telemetry/fields"
)

// A Trigger is one reason why a reconcile runs.
type Trigger struct {
	// Reason is one of a few constants, such as "timer" or "child changed".
	Reason string
	// Inferred says that the reason is deduced, and was not seen.
	Inferred bool
	// Object is what a watch's event was about, with no version if it was removed.
	Object Object
	// Before and After are that object around a change, or nil. They are not modified.
	Before, After runtime.Object
}

// Triggered says why a reconcile runs, on its span and in the logger of the context
// that it returns. ctx is from [Recorder.Reconcile]. The chief trigger comes first.
func (r *Recorder) Triggered(ctx context.Context, triggers []Trigger) context.Context {
	if len(triggers) == 0 {
		return ctx
	}
	triggered := &triggeredContext{Context: ctx, recorder: r, chief: &triggers[0]}
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return triggered
	}
	changes := make([]change, len(triggers))
	for i := range triggers {
		if changes[i] = r.describe(&triggers[i]); i == 0 {
			span.SetAttributes(changes[i].attributes()...)
		} else {
			span.AddEvent("trigger", trace.WithAttributes(changes[i].attributes()...))
		}
	}
	triggered.described = &changes[0]
	if shared := sharedActivityOf(ctx); shared != nil {
		// A watch can be quicker than a write's reply, so the links wait for the span's end.
		shared.beforeEnd = func() {
			for _, c := range changes {
				if write, ok := r.ownWrites.causeOf(c); ok {
					span.AddLink(trace.Link{SpanContext: write})
				}
			}
		}
	}
	return triggered
}

// A change is a trigger, with what its two copies show.
type change struct {
	*Trigger
	paths    []fields.Path
	managers []string
}

func (r *Recorder) describe(t *Trigger) change {
	c := change{Trigger: t}
	if t.Before != nil && t.After != nil {
		before, _ := fields.ReadObject(r.seed, encode(t.Before))
		after, _ := fields.ReadObject(r.seed, encode(t.After))
		c.paths = fields.Changed(before, after)
		c.managers = fields.Authors(before, after, c.paths)
	}
	return c
}

func (c change) attributes() []attribute.KeyValue {
	all := []attribute.KeyValue{attr.Trigger.String(c.Reason)}
	if c.Inferred {
		all = append(all, attr.TriggerInferred.Bool(true))
	}
	if c.Object.Name != "" {
		all = append(all, attr.TriggerObject.String(c.Object.text()))
	}
	if len(c.paths) > 0 {
		all = append(all, attr.TriggerPaths.StringSlice(fields.Names(c.paths, maxPaths)))
	}
	if len(c.managers) > 0 {
		all = append(all, attr.TriggerManagers.StringSlice(c.managers))
	}
	return all
}

func (c change) logValues() []any {
	all := append(make([]any, 0, 4), "trigger", c.Reason)
	if c.Inferred {
		all = append(all, "triggerInferred", true)
	}
	if c.Object.Name != "" {
		all = append(all, "triggerObject", c.Object.text())
	}
	if len(c.paths) > 0 {
		all = append(all, "triggerPaths", fields.Names(c.paths, maxPaths))
	}
	if len(c.managers) > 0 {
		all = append(all, "triggerManagers", c.managers)
	}
	return all
}

// A triggeredContext makes its logger when that is first asked for, so that a
// reconcile which does not log does not pay for one.
type triggeredContext struct {
	context.Context
	recorder *Recorder
	chief    *Trigger
	// described is nil unless the span has needed it.
	described *change

	once   sync.Once
	logger any
}

// onlyALogger recognises the key that logr keeps to itself.
var onlyALogger = logr.NewContext(context.Background(), logr.Discard())

func (c *triggeredContext) Value(key any) any {
	if onlyALogger.Value(key) == nil {
		return c.Context.Value(key)
	}
	c.once.Do(func() {
		log, described := c.recorder.logger(c.Context), change{Trigger: c.chief}
		if c.described != nil {
			described = *c.described
		} else if log.V(1).Enabled() {
			// To compare the copies costs more than many a whole reconcile.
			described = c.recorder.describe(c.chief)
		}
		c.logger = log.WithValues(described.logValues()...)
	})
	return c.logger
}
