package observability

import (
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/observability/internal/fields"
)

// maxOwnWrites bounds the memory. A reconcile that waits in its queue for more
// writes than this gets no link.
const maxOwnWrites = 4096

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
	// patch is nil for a write of the whole object.
	patch *fields.Patch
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
	if left.uid != "" {
		// A later write that is answered with the same version has changed nothing.
		o.ContainsOrAdd(left, ownWrite{span, w.FieldManager, w.patch})
	}
}

// causeOf returns the span of the write that made a change, if it was ours.
func (o ownWrites) causeOf(c change) (_ trace.SpanContext, ok bool) {
	w, ok := o.Peek(version{c.Object.UID, c.Object.ResourceVersion})
	if ok && w.patch != nil && c.Before != nil {
		// A patch that changes nothing is answered with the version of somebody else's write.
		ok = slices.ContainsFunc(c.paths, w.patch.Touches) && (len(c.managers) == 0 || w.manager == "" || slices.Contains(c.managers, w.manager))
	}
	return w.span, ok
}
