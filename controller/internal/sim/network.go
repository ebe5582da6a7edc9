package sim

import (
	"errors"
	"time"
)

var (
	// errRefused is a request that is known not to have arrived.
	errRefused = errors.New("connection refused")
	// errUnknown is one that may have committed, or may yet.
	errUnknown = errors.New("no answer")
)

// A fault is something that a link does for a while.
type fault int

const (
	// cut drops requests, and holds back watch events.
	cut fault = iota
	// refused fails requests at once.
	refused
	// held keeps requests and events until it ends, as a paused server does.
	held
	// mute commits requests and drops the replies.
	mute
	// late answers that a request timed out, and commits it after that.
	late
	// slow delays everything by about a second.
	slow
	// queued delays each request by up to three seconds, and lets watches through.
	queued
	// stale freezes watches, and lets requests through.
	stale
	faultKinds
)

// A link is one process's connection to the API server.
type link struct {
	p *process
	// timeout is when the client gives up, and lateness how long after that a
	// write can still commit.
	timeout, lateness time.Duration
	until             [faultKinds]time.Duration
}

func (l *link) has(f fault) bool { return l.p.now < l.until[f] }

// silence is how much longer watches deliver nothing.
func (l *link) silence() time.Duration {
	return max(0, max(l.until[cut], l.until[held], l.until[stale])-l.p.now)
}

func (l *link) latency() time.Duration {
	if l.has(slow) {
		return l.p.between(400*time.Millisecond, 700*time.Millisecond)
	}
	if l.p.jitter && l.p.oneIn(4) {
		return l.p.between(0, 1200*time.Millisecond)
	}
	return l.p.between(time.Millisecond, 20*time.Millisecond)
}

// call runs serve on the server, unless the request is lost, and then done in
// the process, unless it has died.
func (l *link) call(serve func() error, done func(error)) {
	p, there := l.p, l.latency()
	fail := func(after time.Duration, err error) { p.later(after, func() { done(err) }) }
	unheard := func(after time.Duration) {
		p.faultsEnd = max(p.faultsEnd, p.now+after)
		p.after(after, func() { _ = serve() })
	}
	back := p.delay() * time.Duration(p.trouble.halvesBack) / 2
	there += p.delay() - back
	if l.has(held) {
		there += l.until[held] - p.now
	}
	if l.has(queued) {
		there += p.between(0, 3*time.Second)
	}
	// A connection may be reset long before the client would give up.
	gaveUp := min(l.timeout, p.between(time.Second, 20*time.Second))
	switch {
	case l.has(refused):
		fail(l.latency(), errRefused)
	case l.has(cut):
		fail(gaveUp, errUnknown)
	case there+back >= l.timeout:
		unheard(there)
		fail(l.timeout, errUnknown)
	case l.has(mute):
		unheard(there)
		fail(max(there, gaveUp), errUnknown)
	case l.has(late):
		gaveUp /= 10
		unheard(gaveUp + p.between(0, l.lateness))
		fail(gaveUp, errUnknown)
	default:
		p.after(there, func() {
			err := serve()
			fail(back+l.latency(), err)
		})
	}
}

// A watch follows one of the server's logs, in order.
type watch struct {
	link *link
	// length is the length of the log, and deliver hands over one entry of it.
	length  func() int
	deliver func(index int)

	// next is the first entry that is yet to be delivered.
	next int
	// session changes with every list, and ends what the last one began.
	session       int
	open, pumping bool
}

// list starts again from a current list. snapshot runs on the server, and what
// it returns in the process.
func (w *watch) list(snapshot func() (apply func())) {
	w.session++
	w.open, w.pumping = false, false
	session := w.session
	var apply func()
	var next int
	w.link.call(func() error {
		apply, next = snapshot(), w.length()
		return nil
	}, func(err error) {
		switch {
		case session != w.session:
		case err != nil:
			w.link.p.later(w.link.p.duration/15, func() {
				if session == w.session {
					w.list(snapshot)
				}
			})
		default:
			w.open, w.next = true, next
			apply()
			w.notify()
		}
	})
}

// notify says that the log may have grown.
func (w *watch) notify() {
	if !w.open || w.pumping || w.link.p.dead || w.next == w.length() {
		return
	}
	l, session, end := w.link, w.session, w.length()
	// Under a steady lag, an event does not wait for those before it to arrive.
	lag := l.p.watchLag()
	w.pumping = lag == 0
	l.p.later(l.silence()+l.latency()+lag, func() {
		for session == w.session && w.next < end {
			w.next++
			w.deliver(w.next - 1)
		}
		if session == w.session && lag == 0 {
			w.pumping = false
			w.notify()
		}
	})
}
