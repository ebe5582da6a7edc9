package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/lease"
)

// longBackoff is where controller-runtime's backoff ends up.
const longBackoff = 1000 * time.Second

// maxControllers is how many a script may have.
const maxControllers = 4

var errHook = errors.New("the hook failed")

// A controller is one of the author's. Each has a Reconcile.
type controller struct {
	// ordinary is a plain reconciler, whose Deleted is a reconcile that finds nothing.
	ordinary, finalize, deleted, released bool
	// picky has a predicate that lets only changes of the spec through.
	picky bool
	// reading has a Reconcile that reads its object, and does nothing more if that fails.
	reading bool
}

func (w *world) parseController(text string) (c controller) {
	traits := map[string]*bool{"ordinary": &c.ordinary, "finalize": &c.finalize, "deleted": &c.deleted, "released": &c.released, "picky": &c.picky, "reading": &c.reading}
	for word := range strings.SplitSeq(text, ",") {
		if trait := traits[word]; trait != nil {
			*trait = true
		} else {
			w.violate("script", "%q is no trait of a controller", word)
		}
	}
	return c
}

func (w *world) newKind(config *member.Config) engine.Kind {
	kind := engine.Kind{Config: config, GiveUpAfter: w.giveUpAfter, Partitioned: w.partitioned, Filtered: w.filter != "", RestoreLabels: w.filter == "restore"}
	kind.Followed = w.followed
	for i, c := range w.controllers {
		kind.Start(i, c.hooks())
	}
	return kind
}

func (c controller) hooks() engine.Hooks {
	return engine.Hooks{Ordinary: c.ordinary, Finalize: c.finalize, Deleted: c.deleted, Released: c.released}
}

// restartController stops one of a process's controllers, and starts it again later.
func (p *process) restartController(c int, after time.Duration) {
	if p.keeper || p.informer.listeners == nil || c >= len(p.controllers) || !p.kind.All.Has(c) {
		return
	}
	p.kind.Stop(c)
	for _, e := range p.entries {
		if e.account != nil {
			e.account.parts[c].excused = true
		}
		if e.running[c] != nil {
			e.running[c].stopped = true
		}
		if e.tell(engine.ControllersChanged{}); p.kind.All == 0 {
			e.lastShown, e.sawErasureAt = nil, 0
		}
	}
	p.faultsEnd = max(p.faultsEnd, p.now+after)
	p.later(after, func() {
		first := p.kind.All == 0
		p.kind.Start(c, p.controllers[c].hooks())
		for _, e := range p.entries {
			e.atRestart = p.server.objects[e.slot]
			e.tell(engine.ControllersChanged{Started: engine.Only(c)})
			// A new listener hears of all that the store has.
			if e.stored != nil && first {
				e.show(e.stored, true)
			}
			if e.stored != nil && !p.controllers[c].picky {
				e.notify(1+c, func() { e.requests[c].add(0) })
			}
		}
	})
}

// allPicky reports whether no controller asks for an object that it hears of for the first time.
func (w *world) allPicky() bool {
	return !slices.ContainsFunc(w.controllers, func(c controller) bool { return !c.picky })
}

// lostInRestart reports whether an object's last change may have gone with the queue of a controller.
func (p *process) lostInRestart(o *object) bool {
	then := p.entry(o.slot).atRestart
	return p.allPicky() && then != nil && then.life == o.life && then.Generation == o.Generation
}

// A reconcile is one call of the operator's code: it works for a while, and
// then writes the status or cleans up.
type reconcile struct {
	engine.Call
	p       *process
	copy    *object
	account *account
	beganAt lease.Instant
	// serial orders reconciles by their beginning.
	serial int
	// stubborn ignores its context. working is false once it has begun to write.
	stubborn, working bool
	// stopped says that the author has stopped its controller, which cancels it.
	stopped bool
	// lapsed is nil unless it is a leader's. It fails once the Lease has lapsed, which cancels the reconcile.
	lapsed func() error
}

// dequeue is a controller's worker.
func (e *entry) dequeue(controller int) {
	call, ok := e.tell(engine.Requested{Controller: controller}).(engine.Call)
	if !ok {
		e.requests[controller].done()
		return
	}
	r := &reconcile{
		Call: call, p: e.process, copy: call.Copy.(*object), account: e.account, beganAt: e.clock(),
		serial: e.Counts.Reconciles, stubborn: e.work > 0 || e.oneIn(3), working: true,
	}
	e.running[controller] = r
	e.judgeCall(r)
	e.poisoned(r)
	work := e.work
	if work == 0 {
		work = e.between(0, [...]time.Duration{200 * time.Millisecond, 3 * time.Second, 3 * time.Second, 12 * time.Second}[e.random.IntN(4)])
	}
	// A hook that fails for good may do so by waiting for its context to end.
	if call.Timeout > 0 && ((work > call.Timeout && !r.stubborn) || (r.copy.life.failing && e.oneIn(3))) {
		e.later(call.Timeout, func() { e.interrupt(r) })
	} else {
		e.later(work, func() { e.conclude(r) })
	}
}

// pollCalls ends the calls whose context was cancelled, if they care.
func (e *entry) pollCalls() {
	for _, r := range e.running {
		if r != nil && !r.stubborn && (r.Permit.Err() != nil || r.stopped) {
			e.interrupt(r)
		}
	}
}

func (e *entry) interrupt(r *reconcile) {
	if !r.working {
		return
	}
	if r.working = false; r.Hook == engine.ReconcileHook {
		e.end(r, true)
	} else {
		e.returned(r, engine.Unfinished, errHook)
	}
}

func (e *entry) conclude(r *reconcile) {
	if !r.working {
		return
	}
	r.working = false
	o := r.copy
	erases := e.erasing && e.oneIn(3)
	status := func(next *object) bool {
		if erases {
			e.eraseMarks(next)
			normalize(&next.ObjectMeta)
		}
		next.observed = max(next.observed, o.Generation)
		return next.UID == o.UID
	}
	switch {
	case r.Hook != engine.ReconcileHook:
		outcome, err := e.cleanUp(r)
		e.returned(r, outcome, err)
	case e.controllers[r.Controller].reading && e.readOwn(r, e.stored) != nil:
		e.end(r, false)
	case o.DeletionTimestamp != nil, !e.busy && o.observed == o.Generation:
		e.end(r, false)
	case e.busy && e.work == 0 && e.oneIn(10):
		// It returns, and leaves a goroutine behind to write.
		e.end(r, true)
		e.later(e.between(0, 3*time.Second), func() { e.send(r.Permit, &write{target: o, by: r}, status, func(*object, error) {}) })
	default:
		e.send(r.Permit, &write{target: o, by: r}, status, func(_ *object, err error) { e.end(r, err != nil) })
	}
}

// readOwn is a hook's read of its own object, which finds the given copy.
func (e *entry) readOwn(r *reconcile, read *object) error {
	if r.Deleted || read == nil || read.UID != r.copy.UID {
		return nil
	}
	err := r.Check(read, &e.keys)
	if err == nil {
		e.judgeClaim(read)
	} else {
		e.tell(engine.ReadRefused{Controller: r.Controller})
	}
	return err
}

// cleanUp is the author's Finalize or Deleted.
func (e *entry) cleanUp(r *reconcile) (engine.Outcome, error) {
	if r.Hook == engine.NoHook {
		return engine.Finished, nil
	}
	// Finalize reads its object, from the cache or past it, and takes any error for final.
	read := e.stored
	if e.oneIn(2) {
		read = e.server.objects[e.slot]
	}
	if err := e.readOwn(r, read); err != nil {
		return engine.Hopeless, fmt.Errorf("cannot read it: %w", err)
	}
	switch {
	case r.copy.life.failing && (e.giveUpAfter > 0 || e.controllers[r.Controller].ordinary), e.busy && e.work == 0 && e.oneIn(3):
		return engine.Unfinished, errHook
	case e.busy && e.work == 0 && e.oneIn(20):
		return engine.Hopeless, errHook
	default:
		return engine.Finished, nil
	}
}

func (e *entry) returned(r *reconcile, outcome engine.Outcome, err error) {
	retry := outcome == engine.Unfinished
	if err != nil && (r.Permit.Err() != nil || r.stopped) {
		outcome = engine.Cancelled
	}
	returned := engine.Returned{Call: r.Call, Outcome: outcome, Err: err}
	e.judgeReturn(r, returned)
	over, ok := e.tell(returned).(engine.CleanupOver)
	switch {
	case !ok && retry && r.copy.life.failing && outcome != engine.Cancelled && (e.giveUpAfter > 0 || e.controllers[r.Controller].ordinary):
		e.requests[r.Controller].add(longBackoff)
		e.end(r, false)
	case !ok || over.RemoveFinalizer == nil:
		e.end(r, !ok && retry)
	default:
		e.send(r.Permit, &write{target: r.copy, by: r}, patching(over.RemoveFinalizer), func(_ *object, err error) {
			stays := err != nil && !errors.Is(err, errGone)
			if stays {
				e.tell(engine.FinalizerStays{Call: r.Call, Stale: turnedDown(err)})
			}
			e.end(r, stays)
		})
	}
}

func (e *entry) end(r *reconcile, retry bool) {
	r.copy.life.ended(r)
	r.Permit.End(e.clock())
	e.running[r.Controller] = nil
	q := &e.requests[r.Controller]
	if retry || (e.busy && r.Controller == 0 && r.Hook == engine.ReconcileHook) {
		q.add(e.between(100*time.Millisecond, 1500*time.Millisecond))
	}
	q.done()
}

func (e *entry) callReleased(effect engine.CallReleased) {
	e.judgeReleased(effect)
	takes := e.between(0, 20*time.Millisecond)
	if e.busy && e.work == 0 && e.oneIn(8) {
		takes = e.between(0, 9*time.Second)
	}
	e.later(takes, func() { e.tell(engine.ReleasedReturned{CallReleased: effect}) })
}
