package sim

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// This file has the writes that erase an object's marks, and judges by G8 that they lose nothing.

// eraseMarks is an update from code that has seen none of the marks.
func (w *world) eraseMarks(o *object) {
	for _, m := range []map[string]string{o.Annotations, o.Labels} {
		maps.DeleteFunc(m, func(key, _ string) bool { return w.keys.IsMark(key) })
	}
}

// noteErasure is called with each write that has been stored.
func (w *world) noteErasure(before, after *object, revision int) {
	l, claim := before.life, before.Annotations[w.keys.Claim]
	if claim == "" || !w.keys.Erased(after) {
		return
	}
	l.erasedClaim, l.strippedAt, l.awaitsClaim = claim, revision, true
	faults, processes, from := w.Counts.Faults, len(w.processes), len(w.server.objectLog)
	holder := slices.IndexFunc(w.processes, func(p *process) bool {
		return !p.dead && !p.stopping && before.slot < len(p.entries) && p.entries[before.slot].account != nil
	})
	route, meddled := before.Annotations[w.keys.Route], l.meddled
	if holder < 0 || route == "" || w.faultsEnd > w.now-leaseDuration || l.wasRefused || !w.fits(after) || w.server.objects[before.slot] == nil {
		return
	}
	// With no fault in the way, the route comes back. Erasures in a row may have to wait for the budget of repairs.
	w.after(3*leaseDuration, func() {
		back := func(c change) bool { return c.life == l && (c.deleted || c.Annotations[w.keys.Route] == route) }
		if faults == w.Counts.Faults && processes == len(w.processes) && meddled == l.meddled && !slices.ContainsFunc(w.server.objectLog[from:], back) {
			w.violate("G8", "a write erased the route of %s, and nobody put it back", before.Name)
		}
	})
}

// claimsErased judges another environment's claim of an erased object. It is like a claim that was stripped
// by hand, if the process did not see the marks go, or has waited for them. Otherwise nothing excuses an overlap.
func (e *entry) claimsErased(before, after *object, revision int) {
	l, claim := before.life, after.Annotations[e.keys.Claim]
	if !l.awaitsClaim || claim == "" {
		return
	}
	if l.awaitsClaim = false; claim == l.erasedClaim {
		return
	}
	// It may also have lost the object to such a process, and not have heard of that.
	if e.sawErasureAt == 0 || e.heldAtErasure || e.now-e.sawErasureAt > e.duration*9/10 || strings.HasPrefix(l.erasedClaim, e.environment+"/") {
		l.strippedAt = revision
	}
}

// noteShown follows what the driver's listener hears.
func (e *entry) noteShown(o *object) {
	switch {
	case o.Annotations[e.keys.Claim] != "" || e.lastShown == nil || e.lastShown.life != o.life:
		e.sawErasureAt = 0
	case e.lastShown.Annotations[e.keys.Claim] != "" && e.keys.Erased(o):
		e.sawErasureAt, e.heldAtErasure = max(e.now, time.Nanosecond), e.account != nil
	}
	e.lastShown = o
}
