package sim

import (
	"time"

	"envshard.dev/envshard/controller/internal/engine"
)

// A listener hears of the store's changes in order, and in its own time.
type listener struct{ pending []func() }

// A lag is a part of a process that can fall behind the rest.
type lag int

const (
	// driverLag holds up the driver's listener, and workersLag its turns.
	driverLag lag = iota
	workersLag
	// sourceLag holds up the last controller's listener, and queueLag its workers.
	sourceLag
	queueLag
	lagKinds
)

var lagNames = [lagKinds]string{driverLag: "driver", workersLag: "workers", sourceLag: "source", queueLag: "queue"}

func (p *process) lag(part lag) time.Duration { return max(0, p.laggingUntil[part]-p.now) }

// backlog is how long a controller's workers are busy with other objects.
func (p *process) backlog(controller int) time.Duration {
	if controller < len(p.controllers)-1 {
		return 0
	}
	return p.lag(queueLag)
}

// put and drop change the store, and then tell the listeners.
func (e *entry) put(o *object) {
	before := e.stored
	e.stored = o
	e.show(o, !e.informer.listed)
	same := before != nil && before.UID == o.UID
	edited := same && before.Generation != o.Generation
	for i, c := range e.controllers {
		if edited || (!c.picky && (!same || before.DeletionTimestamp != o.DeletionTimestamp)) {
			e.notify(1+i, func() { e.requests[i].add(0) })
		}
	}
}

// show tells the driver's listener. With no controller running, that hears nothing.
func (e *entry) show(o *object, listed bool) {
	e.notify(0, func() {
		if e.kind.All != 0 {
			e.shown = max(e.shown, o.revision)
			e.noteShown(o)
		}
		e.tell(engine.CacheChanged{Copy: o, Listed: listed})
	})
}

func (e *entry) drop(last *object) {
	e.stored = nil
	e.notify(0, func() {
		e.lastShown = nil
		e.tell(engine.CacheDropped{Last: last})
	})
	for i, c := range e.controllers {
		if !c.picky {
			e.notify(1+i, func() { e.requests[i].add(0) })
		}
	}
}

func (p *process) notify(index int, hear func()) {
	l := &p.informer.listeners[index]
	if l.pending = append(l.pending, hear); len(l.pending) == 1 {
		p.pump(index)
	}
}

func (p *process) pump(index int) {
	delay := p.between(0, 2*time.Millisecond)
	if p.jitter && p.oneIn(16) {
		delay = p.between(0, 300*time.Millisecond)
	}
	switch index {
	case 0:
		delay += p.lag(driverLag)
	case len(p.controllers):
		delay += p.lag(sourceLag)
	}
	p.later(delay, func() {
		l := &p.informer.listeners[index]
		l.pending[0]()
		if l.pending = l.pending[1:]; len(l.pending) > 0 {
			p.pump(index)
		}
	})
}
