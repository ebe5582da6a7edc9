package telemetry

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/trace"

	"envshard.dev/envshard/internal/telemetry/attr"
	"envshard.dev/envshard/internal/telemetry/war"
	"envshard.dev/envshard/internal/wire"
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

// contestable reports whether the write leaves something for a rival to undo.
func (w *write) contestable() bool {
	return !w.DryRun && w.Resource != "events" &&
		(w.Subresource == "" || w.Subresource == "status" || w.Subresource == "scale")
}

func (w *write) forDetector() war.Write {
	own, basis := w.activity.object, w.sent.ResourceVersion
	if basis == "" && own.Name == w.Name && own.Namespace == w.Namespace {
		basis = own.ResourceVersion
	}
	return war.Write{
		Target: w.Target, Owner: own.owner(), Manager: w.FieldManager, Basis: basis, Patch: w.patch,
		Claim: w.activity.claims(), Repair: w.activity.operation == Repair,
	}
}

func (w *write) detect(ctx context.Context, object Object) {
	switch {
	case !w.contestable():
		return
	case w.deletes():
		w.recorder.wars.Deleted(w.Target)
		return
	case w.reply.ResourceVersion == "":
		return // Nothing was stored: a review.
	}
	write, reply := w.forDetector(), war.Reply{Head: w.reply, Created: w.code == http.StatusCreated}
	write.Name, reply.Kind = object.Name, object.Kind
	if w.before != nil {
		reply.Before, reply.After = wire.JSON(w.before), wire.JSON(w.after)
	}
	if found, news := w.recorder.wars.After(write, reply); news != war.Nothing {
		w.recorder.warFound(ctx, found, news)
	}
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
	r.config.Logger.Info("Write war ended", "object", w.Object.text(), "field", w.Field, "rival", w.Rival)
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
