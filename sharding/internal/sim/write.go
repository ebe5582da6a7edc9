package sim

import (
	"errors"
	"maps"
	"slices"
	"time"

	"envshard.dev/envshard/sharding"
)

// send takes a write through the fence and to the server, as Fence does.
func (s *steward) send(pass *sharding.Pass, target *object, by *reconcile, change func(*object) bool, done func(*object, error)) {
	undecided, err := pass.BeginWrite(s.clock())
	if undecided != nil {
		s.later(s.between(0, 200*time.Millisecond), func() { s.send(pass, target, by, change, done) })
		return
	}
	if err != nil {
		s.Counts.Fenced++
		s.logf("%s is refused a write to %s: %v", s.name, target.Name, err)
		done(nil, err)
		return
	}
	x := s.sent(s.process, target, by)
	var stored *object
	s.objectLink.call(func() (err error) {
		stored, err = s.commit(x, change)
		return err
	}, func(err error) {
		pass.EndWrite(errors.Is(err, errUnknown), s.clock())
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

// unlabel needs no pass, and may come from anybody at any time, so it must
// leave the claim and the finalizers alone.
func (s *steward) unlabel(o *object, patch sharding.Patch, done func(*object, error)) {
	var stored *object
	s.server.wroteAt = s.now
	s.server.objectWrites++
	s.objectLink.call(func() error {
		before := s.server.objects[s.slot]
		if before == nil {
			return errGone
		}
		after := before.edit()
		if !applyPatch(&after.ObjectMeta, patch) {
			return errInvalid
		}
		if !maps.Equal(before.Annotations, after.Annotations) || !slices.Equal(before.Finalizers, after.Finalizers) {
			s.violate("G2", "%s changed more than the labels of %s", s.name, o.Name)
		}
		stored = s.store(after)
		return nil
	}, func(err error) { done(stored, err) })
}
