package telemetry

import (
	"context"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"envshard.dev/envshard/internal/telemetry/fields"
	"envshard.dev/envshard/internal/wire"
)

// An update sends the whole object. This file finds what it changes, from a copy of
// the version that it builds on. That takes no request, and is done only for a span.

// maxCopies is how many a reconcile keeps. It mostly updates what it read last.
const maxCopies = 64

// A knownCopy is an object that a reconcile has read, or else the reply to its write.
type knownCopy struct {
	version
	object runtime.Object
	reply  []byte
}

// Read takes an object that a reconcile has just read, for the spans of updates that
// build on it: by then the cache may have another version, or it may never have had one.
func (s Span) Read(object runtime.Object) {
	if _, partial := object.(*metav1.PartialObjectMetadata); partial || s.shared == nil || !s.span.IsRecording() {
		return
	}
	if meta, ok := object.(metav1.Object); ok {
		s.shared.keep(knownCopy{version: version{meta.GetUID(), meta.GetResourceVersion()}, object: object.DeepCopyObject()})
	}
}

func (a *sharedActivity) keep(c knownCopy) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.copies) == maxCopies {
		a.copies = slices.Delete(a.copies, 0, 1)
	}
	a.copies = append(a.copies, c)
}

// keepReply is for an update that follows this write before the cache has heard of it.
func (w *write) keepReply(ctx context.Context, object Object) {
	if a := sharedActivityOf(ctx); a != nil && w.reply.Kind == object.Kind && w.reply.ResourceVersion != "" && !w.DryRun {
		a.outermost().keep(knownCopy{version: version{w.reply.UID, w.reply.ResourceVersion}, reply: w.after})
	}
}

// basis returns the version that an update builds on, in JSON, or nil. It must be
// called before the update is sent, which takes that version out of the cache.
func (w *write) basis(ctx context.Context) []byte {
	wanted := w.sent.ResourceVersion
	if wanted == "" || (w.Subresource != "" && w.Subresource != "status") {
		return nil
	}
	if a := sharedActivityOf(ctx); a != nil {
		if c, ok := a.outermost().find(version{w.sent.UID, wanted}); ok && c.object != nil {
			return encode(c.object)
		} else if ok {
			return wire.JSON(c.reply)
		}
	}
	if w.recorder.config.Cached != nil {
		cached := w.recorder.config.Cached(w.object())
		if meta, ok := cached.(metav1.Object); ok && meta.GetResourceVersion() == wanted {
			return encode(cached)
		}
	}
	return nil
}

func (a *sharedActivity) find(wanted version) (knownCopy, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range slices.Backward(a.copies) {
		if c.version == wanted {
			return c, true
		}
	}
	return knownCopy{}, false
}

// changedPaths returns what an update asks to change, or nil if that is unknown.
func (w *write) changedPaths(ctx context.Context) []string {
	before, known := fields.ReadObject(w.recorder.seed, w.basis(ctx))
	if !known {
		return nil
	}
	sent, known := fields.ReadObject(w.recorder.seed, wire.JSON(w.Body))
	if !known {
		return nil
	}
	changed := fields.Changed(before, sent)
	if status := fields.Path("").Key("status"); w.Subresource == "status" {
		changed = slices.DeleteFunc(changed, func(path fields.Path) bool { return !status.Covers(path) })
	}
	return fields.Names(changed, maxPaths)
}

func encode(object runtime.Object) []byte {
	text, _ := json.Marshal(object) // nil on an error, which reads as no object
	return text
}
