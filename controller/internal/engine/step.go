package engine

import (
	"errors"
	"time"

	"envshard.dev/envshard/lease"
)

const (
	// maxRequests is more than any turn needs that makes progress.
	maxRequests = 8
	// lastingRefusals is how many refused patches in a row make a problem.
	lastingRefusals = 3
	// firstBackoff doubles with each failure, up to half a lease duration.
	firstBackoff = 5 * time.Millisecond
	// pollEvery is for what no event announces: the end of the orphan grace, and
	// changes to an object that is outside the cache.
	pollEvery = time.Second
)

// ErrNoProgress is reported when a turn goes round in circles. Time mends that.
var ErrNoProgress = errors.New("the cache has not caught up with the object")

// A turn says what the object's worker is doing. Most events are handled on the
// goroutine that brings them, which must not block. Only a worker does I/O.
type turn uint8

const (
	noWorker turn = iota
	// working has a worker that is free to send a request.
	working
	// awaiting has one that is waiting for an answer.
	awaiting
)

// A step is the handling of one event.
type step struct {
	*Object
	now     lease.Instant
	effects []Effect
}

// Step returns what must be done, now that this has happened to the object.
func (o *Object) Step(event Event, now lease.Instant) []Effect {
	s := step{Object: o, now: now}
	// Any event can be the last, such as the late return of an abandoned hook.
	if event.applyTo(&s); o.state == Unowned && o.cached == nil && o.turn == noWorker {
		s.do(Forget{})
	}
	return s.effects
}

func (s *step) do(effect Effect) { s.effects = append(s.effects, effect) }

func (ViewChanged) applyTo(s *step) { s.advance() }

func (e Turn) applyTo(s *step) {
	s.turn, s.requests = working, 0
	s.offerIfUnasked(e.Backlog)
	s.advance()
}

func (e Failed) applyTo(s *step) {
	// The server may have compacted an old version away, and then never answers a read of it.
	if s.failures >= maxRequests {
		s.lookBack = nil
	}
	if s.state == Vanished && s.failures >= maxRequests {
		s.turn = working
		s.skipLastCalls()
		return
	}
	if e.Stale != nil {
		// Only the same version twice rules out a race.
		version := e.Stale.GetResourceVersion()
		if version != s.refused && s.refusals < lastingRefusals {
			s.refusals = 0
		}
		s.refused = version
	}
	if e.Refused && s.refuse(e.Err) {
		s.backOff()
	} else {
		s.fail(e.Err)
	}
}

// advance takes the next step that the state calls for. Each path from here ends
// in a Decide, in a request, or in idle.
func (s *step) advance() {
	switch {
	case s.turn == awaiting:
		// The answer was asked for before this news, so look again after it.
		s.wake(0)
	case s.state == Releasing:
		s.awaitReleased()
	case s.state == Deleted && s.owned.owedLastCall == 0:
		s.end()
	case s.kind.All == 0 && s.owned != nil:
		s.do(Decide{Question: Leave})
	case s.kind.All == 0:
		s.state = Unowned
		s.idle()
	case s.state == Deleted:
		s.do(Decide{Question: LastCalls})
	case s.state == Vanished:
		s.checkIfDeleted()
	case s.state == Missing, s.state == Stray:
		s.request(Read{})
	case s.cached == nil, s.state == Unowned && s.asked == 0 && s.claimsSeen == noClaim && !s.kind.Marked(s.cached):
		s.idle()
	default:
		s.do(Decide{Question: Next, Copy: s.cached})
	}
}

// request sends a request if a worker is at hand, and otherwise asks for one.
// That worker decides afresh, since it may come much later.
func (s *step) request(effect Effect) (sent bool) {
	switch {
	case s.turn == noWorker:
		s.wake(0)
	case s.requests == maxRequests:
		s.fail(ErrNoProgress)
	default:
		s.turn = awaiting
		s.requests++
		s.do(effect)
	}
	return s.turn == awaiting
}

// idle leaves the object until the next event. An object that is outside the
// cache gets no events, so it is looked at again.
func (s *step) idle() {
	s.turn, s.failures = noWorker, 0
	if s.state == Missing || s.state == Stray {
		s.wake(pollEvery)
	}
}

func (s *step) fail(err error) {
	s.do(Report{Copy: s.cached, Err: err})
	s.backOff()
}

func (s *step) backOff() {
	s.wake(min(firstBackoff<<s.failures, s.kind.Config.LeaseDuration/2))
	s.turn, s.failures = noWorker, min(s.failures+1, 20)
}

func (s *step) wake(after time.Duration) { s.do(Wake{after, s.priority()}) }

func (s *step) priority() Priority {
	switch {
	case s.owned != nil:
		return Held
	case s.urgent:
		return Changed
	default:
		return Bulk
	}
}
