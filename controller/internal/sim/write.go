package sim

import (
	"errors"
	"maps"
	"slices"
	"time"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
)

// send takes a write through the fence and to the server, as Fence does.
func (e *entry) send(permit *fence.WritePermit, x *write, change func(*object) bool, done func(*object, error)) {
	undecided, err := permit.BeginWrite(e.clock())
	if undecided != nil {
		e.later(e.between(0, 200*time.Millisecond), func() { e.send(permit, x, change, done) })
		return
	}
	if err != nil {
		e.Counts.Fenced++
		e.logf("%s is refused a write to %s: %v", e.name, x.target.Name, err)
		done(nil, err)
		return
	}
	e.sent(x)
	var stored *object
	e.objectLink.call(func() (err error) {
		stored, err = e.commit(x, change)
		return err
	}, func(err error) {
		e.wroteBlind = e.wroteBlind || errors.Is(err, errUnknown)
		permit.EndWrite(errors.Is(err, errUnknown), e.clock())
		done(stored, err)
	})
}

func (w *world) commit(x *write, change func(*object) bool) (*object, error) {
	before := w.server.objects[x.target.slot]
	if before == nil {
		return nil, errGone
	}
	after := before.edit()
	if !change(after) {
		return nil, errInvalid
	}
	if x.p.denies(before, after) {
		return nil, errDenied
	}
	if w.tracing {
		w.logf("%s wrote %s, version %d: claim %q, finalizers %q", x.p.name, after.Name, w.server.revision+1, after.Annotations[w.keys.Claim], after.Finalizers)
	}
	stored := w.store(after)
	w.committed(x, before, after, stored.revision)
	if before.life.racing && len(before.Finalizers) == 0 && slices.Contains(after.Finalizers, w.keys.Finalizer) {
		w.erase(after.slot)
	}
	return stored, nil
}

// unlabel needs no permit, and may come from anybody at any time, so it must
// leave the claim and the finalizers alone.
func (e *entry) unlabel(o *object, patch decision.Patch, done func(*object, error)) {
	var stored *object
	e.server.wroteAt = e.now
	e.server.objectWrites++
	e.objectLink.call(func() error {
		before := e.server.objects[e.slot]
		if before == nil {
			return errGone
		}
		after := before.edit()
		if !applyPatch(&after.ObjectMeta, patch) {
			return errInvalid
		}
		if !maps.Equal(before.Annotations, after.Annotations) || !slices.Equal(before.Finalizers, after.Finalizers) {
			e.violate("G2", "%s changed more than the labels of %s", e.name, o.Name)
		}
		stored = e.store(after)
		return nil
	}, func(err error) { done(stored, err) })
}
