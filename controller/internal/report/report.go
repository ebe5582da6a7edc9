// Package report tells people what happens to objects, in logs, Events and spans.
package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/telemetry"
)

// The reasons of Events, besides the values of [decision.Problem].
const (
	reasonLabelRestored = "LabelRestored"
	reasonLeftFilter    = "LeftFilter"
	reasonGaveUp        = "CleanupAbandoned"
	reasonQuarantined   = "Quarantined"
	reasonWriteWar      = "WriteWar"
	reasonWriteWarEnded = "WriteWarEnded"
)

var errCrashes = errors.New("instances crashed while they reconciled it")

// A Reporter tells people what an instance does.
type Reporter struct {
	config   *member.Config
	log      logr.Logger
	events   record.EventRecorder
	recorder *telemetry.Recorder
}

func New(config *member.Config, log logr.Logger, events record.EventRecorder, recorder *telemetry.Recorder) *Reporter {
	return &Reporter{config: config, log: log, events: events, recorder: recorder}
}

// LogFor returns a logger that names an object.
func (r *Reporter) LogFor(kind *kinds.Kind, key types.NamespacedName) logr.Logger {
	return r.log.WithValues("kind", kind.GVK.Kind, "namespace", key.Namespace, "name", key.Name)
}

func (r *Reporter) warn(object telemetry.Object, reason, format string, args ...any) {
	r.events.Eventf(reference(object), corev1.EventTypeWarning, reason, format, args...)
}

func reference(o telemetry.Object) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: o.APIVersion, Kind: o.Kind, Namespace: o.Namespace, Name: o.Name, UID: o.UID}
}

// Problem reports what an object's state machine has found wrong.
func (r *Reporter) Problem(kind *kinds.Kind, key types.NamespacedName, report engine.Report) {
	log := r.LogFor(kind, key)
	switch err := report.Err; {
	case report.Problem == decision.WriteRefused:
		log.Error(err, "The API server will not store the claim of an object")
		r.warn(kind.Identify(report.Copy), string(report.Problem),
			`The API server will not store the claim of %s: %.600s. It is reconciled without, and cannot be routed, lent or paused by an annotation of its own. Check admission webhooks and policies, and run "envshard rbac".`, r.config.Operator, err.Error())
	case report.Problem != "":
		log.Info("An object needs attention", "reason", report.Problem, "message", err.Error())
		r.warn(kind.Identify(report.Copy), string(report.Problem), "%s", err)
		if report.Problem == decision.MalformedClaim || report.Problem == decision.ForeignClaim {
			r.recorder.Problem(string(report.Problem))
		}
	case report.GaveUp:
		err = cmp.Or(err, errors.New("it kept asking for more time"))
		log.Error(err, "Gave up on a cleanup")
		const message = "Gave up on the cleanup of %s %s. What it would have removed is left behind: %.500s"
		r.warn(kind.Identify(report.Copy), reasonGaveUp, message, kind.GVK.Kind, key, err.Error())
		// The object's namespace may be terminating, and then takes no Event.
		if c := r.config; key.Namespace != c.LeaseNamespace {
			lease := telemetry.Object{APIVersion: "coordination.k8s.io/v1", Kind: "Lease", Namespace: c.LeaseNamespace, Name: c.Operator + "." + c.Environment}
			r.warn(lease, reasonGaveUp, message, kind.GVK.Kind, key, err.Error())
		}
	case kinds.IsStale(err), errors.Is(err, engine.ErrNoProgress), errors.Is(err, telemetry.ErrFenced):
		log.V(1).Info("Trying again", "reason", err.Error()) // Losing a race is no error.
	default:
		log.Error(err, "Cannot settle who owns an object")
	}
}

// BeginPatch starts the span of a claim, a handover, a takeover or a repair.
func (r *Reporter) BeginPatch(ctx context.Context, object telemetry.Object, patch engine.Patch) (context.Context, telemetry.Span) {
	v, self := patch.Verdict, r.config.Environment
	step := telemetry.Step{Operation: telemetry.Repair, Object: object, Reason: v.Reason}
	switch {
	case v.Action == engine.Disown:
		step.Operation, step.From = telemetry.Handover, self
	case v.Action == decision.Release:
		step.Operation, step.From, step.To, step.Since = telemetry.Handover, self, v.Route.Environment, time.Now().Add(-patch.Waited)
	case v.Action == decision.Claim && v.Holder != "" && v.Holder != self:
		step.Operation, step.From, step.To = telemetry.Takeover, v.Holder, self
	case v.Action == decision.Claim:
		step.Operation, step.To = telemetry.Claim, self
	}
	return r.recorder.Begin(ctx, step)
}

// BeginFinalize starts the span of a cleanup.
func (r *Reporter) BeginFinalize(ctx context.Context, object telemetry.Object, deleted bool) (context.Context, telemetry.Span) {
	step := telemetry.Step{Operation: telemetry.Finalize, Object: object, Reason: "it is terminating"}
	if deleted {
		step.Reason = "it was deleted while it had no finalizer"
	}
	return r.recorder.Begin(ctx, step)
}

// LabelConflict reports that labels of the cache's filter are being restored.
func (r *Reporter) LabelConflict(ctx context.Context, object telemetry.Object, set map[string]string, remove []string) {
	r.recorder.Conflict(ctx, object, "label changed")
	r.warn(object, reasonLabelRestored, "Something changed the label %s, by which %s finds this object. It is being restored.",
		strings.Join(append(slices.Sorted(maps.Keys(set)), remove...), ", "), r.config.Operator)
}

// LeftFilter reports an object that was released because it left the cache's filter.
func (r *Reporter) LeftFilter(object telemetry.Object) {
	r.warn(object, reasonLeftFilter, "It no longer matches the filter of %s, which has taken its claim and finalizer off. No cleanup was run.", r.config.Operator)
}

// Quarantined reports an object that was paused because it crashed its owners.
func (r *Reporter) Quarantined(kind *kinds.Kind, object metav1.Object) {
	r.LogFor(kind, types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}).Error(errCrashes, "Quarantined an object")
	r.warn(kind.Identify(object), reasonQuarantined, "Instances of %s crashed while they reconciled it. It is paused until it is edited, "+
		`another version runs, or somebody runs "envshard resume". To debug it, run "envshard borrow".`, r.config.Operator)
}

// ForeignClaim reports a claim that was made from another Lease namespace, and returns it as an error.
func (r *Reporter) ForeignClaim(object telemetry.Object, claim format.Reference) error {
	err := fmt.Errorf("%s %s has the claim %q from an instance whose Lease namespace is not %s, so this instance takes nothing. "+
		`Give every instance the same --lease-namespace; if the others are gone for good, run "envshard release --all" with theirs`,
		object.Kind, types.NamespacedName{Namespace: object.Namespace, Name: object.Name}, claim, r.config.LeaseNamespace)
	r.warn(object, string(decision.ForeignClaim), "%s", err)
	r.recorder.Problem(string(decision.ForeignClaim))
	return err
}

// War raises the Event for a write war.
func (r *Reporter) War(war telemetry.War) {
	rival := "The API server has no record of who does it: its audit log will say."
	if war.Rival != "" {
		rival = fmt.Sprintf("The rival is the field manager %q.", war.Rival)
	}
	r.warn(war.Object, reasonWriteWar, "The writes of %s to %s keep being undone. %s", r.config.Operator, war.Field, rival)
}

// WarEnded raises the Event for the end of a write war.
func (r *Reporter) WarEnded(war telemetry.War) {
	r.events.Eventf(reference(war.Object), corev1.EventTypeNormal, reasonWriteWarEnded, "The writes of %s to %s are no longer being undone.", r.config.Operator, war.Field)
}
