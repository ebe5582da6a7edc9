package telemetry

import (
	"context"
	"net/url"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/telemetry/attr"
	"envshard.dev/envshard/internal/telemetry/fields"
	"envshard.dev/envshard/internal/wire"
)

const maxPaths = 32

// A write is one request on its way through the transport.
type write struct {
	wire.Write
	recorder *Recorder
	activity activity
	sent     wire.Head     // of the object in a create or an update
	patch    *fields.Patch // of a patch or an apply
	changed  []string      // by an update, if that is known

	look        bool
	before      []byte // the object, if it was looked at
	lastVersion string // where our last write left it

	outcome   outcome
	errorType string
	took      time.Duration
	code      int
	auditID   string
	after     []byte
	reply     wire.Head
}

func (r *Recorder) newWrite(request wire.Write, activity activity) *write {
	w := &write{Write: request, recorder: r, activity: activity}
	switch w.Verb {
	case "create", "update":
		w.sent = wire.ReadHead(w.Body)
	case "patch", "apply":
		w.patch = new(fields.ReadPatch(r.seed, types.PatchType(w.ContentType), w.Body))
		w.sent.ResourceVersion = w.patch.ResourceVersion
	}
	if w.contestable() && w.Verb != "create" && !w.deletes() {
		w.look, w.lastVersion = r.wars.Before(w.forDetector())
	}
	return w
}

func (w *write) deletes() bool { return strings.HasPrefix(w.Verb, "delete") }

func (w *write) record(ctx context.Context, span trace.Span, to *url.URL) {
	r, object := w.recorder, w.object()
	r.metrics.wrote(ctx, writeSeries{w.Verb, w.FullResource(), w.outcome}, w.took)
	if r.config.OnWrite != nil && w.outcome != fenced {
		r.config.OnWrite(ctx, object, w.outcome == conflict)
	}
	if span.IsRecording() {
		span.SetAttributes(w.appendHTTP(w.appendWrite(r.attributes(object)), to)...)
		if w.errorType != "" {
			fail(span, w.errorType)
		}
		if w.keepReply(ctx, object); w.outcome == applied {
			r.ownWrites.add(w, span.SpanContext())
		}
	}
	switch w.outcome {
	case conflict, lostRace, fenced:
		r.conflict(ctx, object, string(w.outcome), w.appendWrite(nil)...)
	case applied, noChange:
		w.detect(ctx, object)
	case failed:
	}
}

func (w *write) appendWrite(to []attribute.KeyValue) []attribute.KeyValue {
	to = appendSet(to, attr.Verb.String(w.Verb), attr.Resource.String(w.FullResource()), attr.Outcome.String(string(w.outcome)),
		attr.FieldManager.String(w.FieldManager), attr.AuditID.String(w.auditID))
	if w.patch != nil {
		to = append(to, attr.Paths.StringSlice(w.patch.Paths(maxPaths)))
	} else if w.changed != nil {
		to = append(to, attr.Paths.StringSlice(w.changed))
	}
	if w.DryRun {
		to = append(to, attr.DryRun.Bool(true))
	}
	return to
}

// appendHTTP follows the conventions for HTTP clients. It leaves out the query,
// which holds the command of an exec.
func (w *write) appendHTTP(to []attribute.KeyValue, u *url.URL) []attribute.KeyValue {
	port, err := strconv.Atoi(u.Port())
	if err != nil {
		port = map[string]int{"http": 80, "https": 443}[u.Scheme]
	}
	to = append(to, attr.Method.String(w.Method), attr.URL.String(u.Scheme+"://"+u.Host+u.EscapedPath()),
		attr.ServerAddress.String(u.Hostname()), attr.ServerPort.Int(port))
	if w.code != 0 {
		to = append(to, attr.StatusCode.Int(w.code))
	}
	return to
}
