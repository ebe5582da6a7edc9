package observability

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"envshard.dev/envshard/observability/internal/attr"
	"envshard.dev/envshard/observability/internal/fields"
	"envshard.dev/envshard/observability/internal/war"
	"envshard.dev/envshard/observability/internal/wire"
)

type outcome string

const (
	applied  outcome = "applied"
	noChange outcome = "no change"
	conflict outcome = "conflict"
	lostRace outcome = "lost claim race"
	fenced   outcome = "fenced"
	failed   outcome = "error"
)

const maxPaths = 32

// A write is one request on its way through the transport.
type write struct {
	wire.Write
	recorder *Recorder
	activity activity
	sent     wire.Head     // of the object in a create or an update
	patch    *fields.Patch // of a patch or an apply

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

// contestable reports whether the write leaves something for a rival to undo.
func (w *write) contestable() bool {
	return !w.DryRun && w.Resource != "events" &&
		(w.Subresource == "" || w.Subresource == "status" || w.Subresource == "scale")
}

func (w *write) forDetector() war.Write {
	return war.Write{
		Target: w.Target, Owner: w.activity.object.owner(), Patch: w.patch,
		Claim:  w.activity.operation == Claim || w.activity.operation == Takeover,
		Repair: w.activity.operation == Repair,
	}
}

// finish works out the outcome.
func (w *write) finish(resp *http.Response, err error, sent time.Time) {
	if err != nil {
		w.took, w.outcome, w.errorType = time.Since(sent), failed, errorType(err)
		if errors.Is(err, ErrFenced) {
			w.outcome = fenced
		}
		return
	}
	w.code, w.auditID = resp.StatusCode, resp.Header.Get("Audit-Id")
	if !w.Streams() && w.Verb != "deletecollection" {
		w.after = wire.Peek(resp)
	}
	w.took = time.Since(sent)
	if w.code >= http.StatusMultipleChoices {
		w.outcome, w.errorType = w.refusal(wire.ReadStatus(w.after)), strconv.Itoa(w.code)
		return
	}
	w.reply, w.outcome = wire.ReadHead(w.after), applied
	if w.reply.Kind == "Status" {
		if details := wire.ReadStatus(w.after).Details; details != nil {
			w.reply.UID = details.UID
		}
	} else if w.DryRun || w.unchanged(resp.Header) {
		w.outcome = noChange
	}
}

func (w *write) refusal(status metav1.Status) outcome {
	invalid := w.code == http.StatusUnprocessableEntity
	switch {
	case invalid && w.forDetector().Claim:
		return lostRace
	case w.code == http.StatusConflict:
		return conflict
	case invalid && w.ContentType == string(types.JSONPatchType) && (status.Details == nil || len(status.Details.Causes) == 0):
		// A failed test operation. A failed validation would have causes.
		return conflict
	}
	return failed
}

// unchanged reports whether there is proof that the write changed nothing. The
// server does not say: it only keeps the resourceVersion.
func (w *write) unchanged(reply http.Header) bool {
	version := w.reply.ResourceVersion
	if version == "" || w.code == http.StatusCreated || w.deletes() {
		return false
	}
	// The write that takes the last finalizer off is answered with the version that it deleted.
	if w.reply.Terminating && w.Subresource == "" && (w.patch == nil || w.patch.Removes || w.Verb == "apply") {
		return false
	}
	switch version {
	case w.sent.ResourceVersion, w.lastVersion, w.activity.object.ResourceVersion:
		return true
	}
	if w.before != nil && version == wire.ReadHead(w.before).ResourceVersion {
		return true
	}
	// A removal leaves no stamp, and a scale has none.
	return w.patch != nil && !w.patch.Removes && w.reply.IdleSince(w.FieldManager, reply, w.took)
}

// object returns what was written, from the best source that names each part.
func (w *write) object() Object {
	object := Object{
		APIVersion: w.APIVersion, Namespace: w.Namespace,
		Name: cmp.Or(w.Name, w.reply.Name, w.sent.Name), UID: cmp.Or(w.reply.UID, w.sent.UID),
		Kind: w.kind(),
	}
	if own := w.activity.object; own.owner() == object.owner() {
		object.UID = cmp.Or(object.UID, own.UID)
	}
	return object
}

// kind falls back on the resource, for a custom kind that nothing has named yet.
func (w *write) kind() string {
	key := wire.Target{APIVersion: w.APIVersion, Resource: w.Resource}
	if kind, ok := w.recorder.kinds.Load(key); ok {
		return kind.(string)
	}
	kind := w.findKind()
	if kind == "" {
		return w.Resource
	}
	w.recorder.kinds.Store(key, kind)
	return kind
}

func (w *write) findKind() string {
	// Other subresources are kinds of their own: a Scale, a TokenRequest.
	if w.Subresource == "" || w.Subresource == "status" {
		for _, kind := range []string{w.reply.Kind, w.sent.Kind} {
			if kind != "" && kind != "Status" && kind != "PartialObjectMetadata" {
				return kind
			}
		}
	}
	fits := func(kind string) bool {
		plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: kind})
		return plural.Resource == w.Resource
	}
	if fits(w.activity.object.Kind) {
		return w.activity.object.Kind
	}
	version, _ := schema.ParseGroupVersion(w.APIVersion) // It has one slash at most.
	for kind := range scheme.Scheme.KnownTypes(version) {
		if fits(kind) {
			return kind
		}
	}
	return ""
}

func (w *write) record(ctx context.Context, span trace.Span, to *url.URL) {
	r, m, object := w.recorder, w.recorder.metrics, w.object()
	verb := attr.LabelVerb.String(w.Verb)
	m.writes.Add(ctx, 1, m.with(verb, attr.LabelResource.String(w.FullResource()), attr.LabelOutcome.String(string(w.outcome))))
	m.writeTimes.Record(ctx, w.took.Seconds(), m.with(verb))
	if span.IsRecording() {
		span.SetAttributes(w.appendHTTP(w.appendWrite(r.attributes(object)), to)...)
		if w.errorType != "" {
			fail(span, w.errorType)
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

func (w *write) appendWrite(to []attribute.KeyValue) []attribute.KeyValue {
	to = appendSet(to, attr.Verb.String(w.Verb), attr.Resource.String(w.FullResource()), attr.Outcome.String(string(w.outcome)),
		attr.FieldManager.String(w.FieldManager), attr.AuditID.String(w.auditID))
	if w.patch != nil {
		to = append(to, attr.Paths.StringSlice(w.patch.Paths(maxPaths)))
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
