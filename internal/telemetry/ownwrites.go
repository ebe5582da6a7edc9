package telemetry

import (
	"net/http"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/telemetry/fields"
)

// These bound the memory.
const (
	// maxOwnWrites is how many writes may come between one and the reconcile that it causes.
	maxOwnWrites = 4096
	// maxKeptFields is the size of the largest patch whose fields are kept.
	maxKeptFields = 8
)

// A version is one state of an object. With no resourceVersion it is the object's removal.
type version struct {
	uid             types.UID
	resourceVersion string
}

// ownWrites has the spans of the latest writes, by the version that each left.
type ownWrites struct{ *lru.Cache[version, ownWrite] }

type ownWrite struct {
	span    trace.SpanContext
	manager string
	// patched says that it was a patch or an apply of an existing object. patch is nil if that was large.
	patched bool
	patch   *fields.Patch
}

func newOwnWrites() ownWrites {
	cache, _ := lru.New[version, ownWrite](maxOwnWrites) // It fails only on a size below 1.
	return ownWrites{cache}
}

// add takes a write that was applied.
func (o ownWrites) add(w *write, span trace.SpanContext) {
	left := version{w.reply.UID, w.reply.ResourceVersion}
	if w.deletes() && !w.reply.Terminating {
		left.resourceVersion = ""
	} else if left.resourceVersion == "" {
		return
	}
	own := ownWrite{span: span, manager: w.FieldManager, patched: w.patch != nil && w.code != http.StatusCreated}
	if own.patched && len(w.patch.Values) <= maxKeptFields {
		own.patch = w.patch
	}
	if left.uid != "" {
		// A later write that is answered with the same version has changed nothing.
		o.ContainsOrAdd(left, own)
	}
}

// causeOf returns the span of the write that made a change, if it was ours.
func (o ownWrites) causeOf(c change) (_ trace.SpanContext, ok bool) {
	w, ok := o.Peek(version{c.Object.UID, c.Object.ResourceVersion})
	if !ok || !w.patched {
		return w.span, ok
	}
	// A patch that changes nothing is answered with the version of somebody else's write.
	ours := slices.Contains(c.managers, w.manager)
	if w.patch == nil {
		return w.span, ours
	}
	return w.span, slices.ContainsFunc(c.paths, w.patch.Touches) && (ours || len(c.managers) == 0 || w.manager == "")
}
