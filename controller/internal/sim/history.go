package sim

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/lease"
)

// A life is the history of one uid. This file judges it by G1, G2, G3 and G5.
//
// Two things that docs/guarantees.md does not promise are excused, and counted:
// see [process.misled] and [write.outlived].
type life struct {
	uid     types.UID
	running []*reconcile
	// latest is the reconcile that began last.
	latest *reconcile
	// written has the revision of each process's last write.
	written []mark
	// strippedAt is the last revision at which the claim went without its
	// holder's doing, and unprotected says that a person took the finalizer.
	strippedAt  int
	unprotected bool
	// erasedClaim is the last that a write erased, and meddled counts what people have done to the object.
	erasedClaim string
	meddled     int
	// awaitsClaim says that it has had no claim since then.
	awaitsClaim bool
	// finalized has the controllers whose Finalize is over, in whatever process.
	finalized engine.Controllers
	// deleted counts each controller's Deleted that succeeded.
	deleted [maxControllers]int
	// failing makes its cleanups fail for good, and replaced says that a newer
	// object has had its name.
	failing, replaced bool
	// poisonous kills every process that reconciles it, and deaths counts those.
	poisonous bool
	deaths    int
	// refusing says that admission refuses the writes of refusedTo, or of any environment if that
	// is empty. Once it has, the object may be worked on without a claim.
	refusing, wasRefused bool
	refusedTo            string
	// racing makes a DELETE race the next patch that adds the finalizer.
	racing bool
}

type mark struct {
	p        *process
	revision int
}

// misled reports whether the process has yet to see that the claim was stripped.
func (p *process) misled(o *object) bool { return p.entry(o.slot).seen < o.life.strippedAt }

// live reports whether a reconcile could still act as its object's owner. One
// that ignores its context can, for as long as its process runs.
func (r *reconcile) live() bool {
	p, cancelled := r.p, r.Permit.Err() != nil || (r.lapsed != nil && r.lapsed() != nil)
	switch {
	case p.dead, cancelled && !r.stubborn:
		return false
	case cancelled && r.copy != nil && r.copy.revision < r.copy.life.strippedAt:
		return false // Nothing waits for it once its claim was stripped.
	case cancelled && p.pod != nil && p.pod.misreported:
		return false // Peers take a false proof of death for true.
	case p.valid() && !cancelled:
		return true
	case p.steppedAt < p.pausedUntil:
		return false // A frozen process cannot end anything.
	}
	// One that has just woken needs a moment to end. Beside a keeper it first gets
	// half a duration to renew, with its writes held.
	moment := p.duration / 10
	if slices.ContainsFunc(p.processes, func(k *process) bool { return k.keeper && k.environment == p.environment }) {
		moment += p.duration * 6 / 10
	}
	return p.wokeAt == 0 || p.now-p.wokeAt > moment
}

func (l *life) rival(p *process) *reconcile {
	for _, r := range l.running {
		if r.p != p && r.live() {
			return r
		}
	}
	return nil
}

func (w *world) began(r *reconcile) {
	o, l := r.copy, r.copy.life
	w.Counts.Reconciles++
	if rival := l.rival(r.p); rival != nil && (r.p.misled(o) || rival.p.misled(o)) {
		w.Counts.Overlaps++
	} else if rival != nil {
		w.violate("G1", "%s began to reconcile %s while %s still did", r.p.name, o.Name, rival.p.name)
	}
	l.running = append(l.running, r)
	if r.p.misled(o) {
		return
	}
	for _, last := range l.written {
		if last.p != r.p && last.revision > o.revision {
			w.violate("G5", "%s reconciles %s at version %d, and %s wrote version %d", r.p.name, o.Name, o.revision, last.p.name, last.revision)
		}
	}
	if r.p.kind.Finalizers != 0 && o.DeletionTimestamp == nil && !l.unprotected && !slices.Contains(o.Finalizers, w.keys.Finalizer) {
		w.violate("G3", "%s reconciles %s without the finalizer", r.p.name, o.Name)
	}
	if l.latest != nil && l.latest.p != r.p {
		w.Counts.Moves++
		if l.latest.p.killedLately() {
			w.Counts.Hastened++
		}
	}
	l.latest = r
}

func (l *life) ended(r *reconcile) {
	l.running = slices.DeleteFunc(l.running, func(other *reconcile) bool { return other == r })
}

// A write is a request to change an object that has passed the fence.
type write struct {
	p      *process
	target *object
	// by is nil for the library's own patches.
	by *reconcile
	// disowns says that it lets go of an object that has left the filter.
	disowns bool
	// putsBack says that it restores a route or a pause, which a person could write at any time too.
	putsBack bool
	// These are the sender's, from when it was sent.
	seen, lapses int
	doomed       bool
}

// sent judges a write as it passes the fence. A pause excuses nothing here.
func (e *entry) sent(x *write) {
	e.server.wroteAt = e.now
	e.server.objectWrites++
	x.p, x.seen, x.lapses, x.doomed = e.process, e.seen, e.lapses, e.now < e.doomedUntil
	if successor := x.successor(); successor != nil && !e.misled(x.target) && !e.goneSinceStripped(x.target) {
		e.violate("G1", "%s sent a write to %s after %s had begun to reconcile it", e.name, x.target.Name, successor.p.name)
	}
}

// goneSinceStripped reports whether an object has lost its claim since this copy, and was then deleted.
// A read can only tell its holder that it is gone, so the reconciles of that copy may finish.
func (w *world) goneSinceStripped(o *object) bool {
	current := w.server.objects[o.slot]
	return o.revision < o.life.strippedAt && (current == nil || current.life != o.life)
}

// successor returns another process's reconcile that the write would disturb.
func (x *write) successor() *reconcile {
	l := x.target.life
	if x.by == nil {
		return nil
	}
	if l.latest != nil && l.latest.p != x.p && l.latest.serial > x.by.serial {
		return l.latest
	}
	return nil
}

// outlived reports whether the sender lost its Lease or its environment's while the
// write was under way, or was falsely reported dead. Nobody can wait for it then. A crash excuses nothing until the
// Lease would have run out, however soon the death is proven.
func (x *write) outlived() bool {
	p := x.p
	return x.doomed || (p.pod != nil && p.pod.misreported) || p.lapses != x.lapses || (!p.dead && !p.standingBy && !p.valid()) || (p.diedAt > 0 && p.now >= p.diedAt+p.diedWith)
}

// committed judges a write that turned before into after.
func (w *world) committed(x *write, before, after *object, revision int) {
	l, name := before.life, x.p.name
	w.judgeFinalizers(x, before, after)
	if x.putsBack && before.Annotations[w.keys.Claim] == after.Annotations[w.keys.Claim] {
		return
	}
	x.p.entry(before.slot).claimsErased(before, after, revision)
	if x.by != nil {
		defer w.noteErasure(before, after, revision)
	}
	disturbed := x.successor()
	if x.by == nil {
		disturbed = l.rival(x.p)
	}
	switch {
	case x.outlived():
		if disturbed != nil {
			w.Counts.LateWrites++
		}
		if claim := before.Annotations[w.keys.Claim]; claim != "" && after.Annotations[w.keys.Claim] == "" {
			l.strippedAt = revision
		}
		if disturbed != nil || x.p.superseded(before) {
			return
		}
	case x.seen < l.strippedAt:
		return
	case disturbed != nil && !disturbed.p.misled(before):
		w.violate("G1", "a write of %s to %s landed after %s had begun to reconcile it", name, before.Name, disturbed.p.name)
	}
	l.written = append(slices.DeleteFunc(l.written, func(m mark) bool { return m.p == x.p }), mark{x.p, revision})
}

// superseded reports whether another process may have read the object as its
// owner already.
func (p *process) superseded(o *object) bool {
	return slices.ContainsFunc(p.processes, func(other *process) bool {
		return other != p && !other.dead && other.view.Partitions().Has(other.partitionOf(o.Name))
	})
}

// judgeLease checks what every takeover rests on: no renewal undoes a revocation.
func (w *world) judgeLease(request lease.Request) {
	switch s := &w.server; {
	case request.Delete || request.Version == "" || strings.Count(request.Name, ".") < 2:
	case request.Holder == "":
		s.freed = append(s.freed, request.Name)
	case s.findLease(request.Name) < 0 && slices.Contains(s.freed, request.Name):
		w.violate("G1", "Lease %s was revoked and removed, and a renewal brought it back", request.Name)
	}
}

func (w *world) judgeFinalizers(x *write, before, after *object) {
	if slices.Equal(before.Finalizers, after.Finalizers) {
		return
	}
	others := func(o *object) []string { return slices.DeleteFunc(slices.Clone(o.Finalizers), w.keys.OwnsFinalizer) }
	ours := len(after.Finalizers) - len(others(after))
	claim := after.Annotations[w.keys.Claim]
	if x.disowns {
		claim, before.life.unprotected = before.Annotations[w.keys.Claim], true
	}
	switch {
	case !strings.HasPrefix(claim, x.p.environment+"/") && !before.life.wasRefused:
		w.violate("G2", "%s changed the finalizers of %s, whose claim is %q", x.p.name, before.Name, claim)
	case !slices.Equal(others(before), others(after)):
		w.violate("G2", "%s changed others' finalizers of %s from %q to %q", x.p.name, before.Name, before.Finalizers, after.Finalizers)
	case ours == 0 && !x.disowns && before.life.finalized != x.p.kind.Finalizers:
		w.violate("G3", "%s removed the finalizer of %s before every cleanup was over", x.p.name, before.Name)
	}
	if first := slices.Index(after.Finalizers, w.keys.Finalizer); slices.Contains(after.Finalizers[first+1:], w.keys.Finalizer) {
		w.violate("G2", "%s added the finalizer to %s twice", x.p.name, before.Name)
	}
}
