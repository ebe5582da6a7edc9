package sim

import (
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/member"
)

// An entry is what a process has for one name. It carries out the effects of
// that name's machine, as package driver does with real I/O.
type entry struct {
	*process
	slot int
	// tracker is nil until the first event, and again after the effect Forget.
	tracker *engine.Tracker
	// stored is the copy in the informer's store.
	stored *object

	// turns is the driver's queue. requests and running go by controller.
	turns    queue
	requests []queue
	running  []*reconcile
	// awaiting says that the worker of a turn has a request under way.
	awaiting bool

	// lastShown is the copy that the machine last heard of, and sawErasureAt when that lost its marks.
	lastShown    *object
	sawErasureAt time.Duration
	// heldAtErasure says that the process had the object then.
	heldAtErasure bool

	// atRestart is the object as it was when a controller last started again, or nil.
	atRestart *object

	// account is nil unless the process has an object of this name.
	account *account
	// wroteBlind says that some write to the name got no answer.
	wroteBlind bool
	// shown is the latest revision that the machine was given, and seen the
	// latest that it was free to act on.
	shown, seen int
}

func (p *process) entry(slot int) *entry {
	for len(p.entries) <= slot {
		e := &entry{process: p, slot: len(p.entries), running: make([]*reconcile, len(p.controllers))}
		// The fence wakes accesses in no fixed order, so this delay goes by the
		// name, and takes nothing from the seed.
		e.turns = queue{p: p, work: e.turn, delay: func() time.Duration {
			return p.lag(workersLag) + time.Duration(e.slot+1)*101*time.Microsecond
		}}
		for c := range p.controllers {
			e.requests = append(e.requests, queue{p: p, work: func() { e.dequeue(c) }, delay: func() time.Duration {
				return p.backlog(c) + p.between(0, 5*time.Millisecond)
			}})
		}
		p.entries = append(p.entries, e)
	}
	return p.entries[slot]
}

func (e *entry) Member() *member.Member { return e.member }

func (e *entry) Wake() { e.turns.add(0) }

func (e *entry) Stored() metav1.Object {
	if e.kind.All == 0 {
		return nil
	}
	return e.stored.orNil()
}

func (e *entry) NamespaceRoute() (string, bool) {
	if !e.informer.knowsNamespace {
		return e.server.namespaceRoute, e.turns.taken
	}
	return e.informer.namespaceRoute, true
}

// tell gives the machine an event, and carries out the effects but for one that
// blocks, which it returns.
func (e *entry) tell(event engine.Event) (blocking engine.Effect) {
	if e.tracker == nil {
		e.tracker = &engine.Tracker{Object: engine.NewObject(&e.kind, e.partitionOf(e.server.names[e.slot]))}
	}
	tracker := e.tracker
	effects := tracker.Step(event, e, e.clock())
	e.traceStep(event, effects)
	switch event.(type) {
	case engine.CacheChanged, engine.Turn, engine.Found:
		// Without the namespace's route, it can decide only in a worker's turn.
		if _, routed := e.NamespaceRoute(); routed && !e.awaiting {
			e.seen = e.shown
		}
	}
	for ; len(effects) > 0; effects = effects[1:] {
		switch effect := effects[0].(type) {
		case engine.Wake:
			e.turns.add(effect.After)
		case engine.Enqueue:
			for c := range (effect.Controllers & e.kind.All).Each() {
				e.requests[c].add(effect.After)
			}
		case engine.EnqueueFollowers:
			e.eachFollower((*followerCopy).enqueue)
		case engine.RootChanged:
			e.eachFollower(func(c *followerCopy) { c.changedHands(effect.Change, effect.Elsewhere) })
		case engine.AwaitCache:
			if e.awaitCache() {
				effects = append(effects, tracker.Step(engine.CaughtUp{CatchUp: effect.CatchUp, Copy: e.Stored()}, e, e.clock())...)
			}
		case engine.Acquired:
			e.openAccount(effect)
		case engine.CleanedUp:
		case engine.CallReleased:
			e.callReleased(effect)
		case engine.Ended:
			e.closeAccount()
		case engine.Forget:
			e.tracker = nil
		case engine.Report:
			if effect.GaveUp {
				e.Counts.GivenUp++
			}
		default:
			blocking = effect
		}
	}
	switch a, owned := e.account, tracker.State() == engine.Owned; {
	case a == nil:
	case owned && !e.turns.ready():
		// With a turn due, it has yet to ask whether a drain has begun meanwhile.
		a.unsettledAt = 0
	case !owned && a.unsettledAt == 0:
		a.unsettledAt = e.now
	}
	return blocking
}

func (e *entry) turn() {
	backlog := slices.ContainsFunc(e.entries, func(other *entry) bool {
		return slices.ContainsFunc(other.requests, func(q queue) bool { return q.ready() })
	})
	e.proceed(engine.Turn{Backlog: backlog})
}

// proceed gives an event in a worker's turn, and sends the request that follows.
func (e *entry) proceed(event engine.Event) {
	e.awaiting = false
	request := e.tell(event)
	e.awaiting = request != nil
	switch request := request.(type) {
	case engine.Read:
		e.read(request.AsOf, func(live *object) engine.Event {
			found := engine.Found{Read: request, Copy: live.orNil()}
			if live != nil && request.AsOf == "" {
				if e.shown = max(e.shown, live.revision); !e.fits(live) {
					found.Fit = engine.WrongLabels
				}
			}
			return found
		})
	case engine.CatchUp:
		e.read("", func(live *object) engine.Event { return engine.CaughtUp{CatchUp: request, Copy: live.orNil()} })
	case engine.Patch:
		e.patch(request)
	default:
		e.turns.done()
	}
}

func (e *entry) read(asOf string, answer func(live *object) engine.Event) {
	var live *object
	e.objectLink.call(func() error {
		if live = e.server.read(e.slot, asOf); live != nil {
			live = new(*live) // The machine tells a read's copy from the cache's by its address.
		}
		return nil
	}, func(err error) {
		if err != nil {
			e.proceed(engine.Failed{Err: err})
		} else {
			e.proceed(answer(live))
		}
	})
}

func (e *entry) patch(patch engine.Patch) {
	o, action := patch.Copy.(*object), patch.Verdict.Action
	done := func(stored *object, err error) {
		switch {
		case turnedDown(err):
			e.proceed(engine.Failed{Err: err, Stale: o})
		case err != nil:
			e.proceed(engine.Failed{Err: err, Refused: errors.Is(err, errDenied)})
		default:
			e.Counts.patched(action)
			e.proceed(engine.Patched{Action: action, Stored: stored})
		}
	}
	if action == decision.StartQuarantine {
		e.judgeQuarantine(o)
	}
	switch action {
	case decision.Unlabel:
		e.unlabel(o, patch.Operations(), done)
	case engine.Restore:
		e.send(patch.Permit, &write{target: o}, patching(decision.LabelsPatch(patch.Object, map[string]string{filterLabel: "yes"}, nil)), done)
	default:
		e.send(patch.Permit, &write{target: o, disowns: action == engine.Disown, putsBack: action == decision.PutBack}, patching(patch.Operations()), done)
	}
}

func turnedDown(err error) bool { return errors.Is(err, errInvalid) || errors.Is(err, errGone) }
