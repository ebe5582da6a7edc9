package telemetry

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/wire"
)

// An outcome is what came of a write.
type outcome string

const (
	applied  outcome = "applied"
	noChange outcome = "no change"
	conflict outcome = "conflict"
	lostRace outcome = "lost claim race"
	fenced   outcome = "fenced"
	failed   outcome = "error"
)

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
	if w.code == http.StatusNotFound && w.deletes() {
		// Reconcilers delete what may be gone already, and count that as success.
		w.outcome = noChange
		return
	}
	if w.code >= http.StatusMultipleChoices {
		w.outcome, w.errorType = w.refusal(wire.ReadStatus(w.after)), strconv.Itoa(w.code)
		return
	}
	w.reply, w.outcome = wire.ReadHead(w.after), applied
	if w.reply.Kind == "Status" {
		if details := wire.ReadStatus(w.after).Details; details != nil {
			w.reply.UID = details.UID
		}
	}
	if w.DryRun || (w.reply.Kind != "Status" && w.unchanged(resp.Header)) {
		w.outcome = noChange
	}
}

func (w *write) refusal(status metav1.Status) outcome {
	var cause metav1.StatusCause
	if status.Details != nil && len(status.Details.Causes) > 0 {
		cause = status.Details.Causes[0]
	}
	invalid := w.code == http.StatusUnprocessableEntity && w.ContentType == string(types.JSONPatchType)
	// A failed validation has a cause, and a failed test operation has none.
	failedTest := invalid && cause == metav1.StatusCause{}
	switch {
	case w.activity.claims() && (failedTest || invalid && cause.Field == "metadata.finalizers"):
		// A deletion can win the race too: the object then takes no finalizer.
		return lostRace
	case failedTest, w.code == http.StatusConflict:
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
	// A removal leaves no stamp, and a scale has none. The manager is unknown
	// under a client of the author's own, which adds its User-Agent below us.
	return w.patch != nil && !w.patch.Removes && w.FieldManager != "" && w.reply.IdleSince(w.FieldManager, reply, w.took)
}
