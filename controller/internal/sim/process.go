package sim

import (
	"cmp"
	"errors"
	"strconv"
	"time"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/lease"
)

// A process is one run of the operator, or of a keeper. This file does for its
// member what Member.Run does.
type process struct {
	*world
	name, environment   string
	keeper, byNamespace bool
	duration            time.Duration
	member              *member.Member
	view                *decision.View
	// build is what it runs, and stuck the controller that it reports as stuck.
	build, stuck string
	// pod is nil outside one.
	pod *pod
	// identities counts those that it has had.
	identities int

	// The clocks read base at the true time setAt, and run at rate from there.
	base  lease.Instant
	setAt time.Duration
	rate  float64

	way                     way
	leaseLink, objectLink   link
	leaseWatch, objectWatch watch
	informer                informer
	kind                    engine.Kind
	entries                 []*entry
	laggingUntil            [lagKinds]time.Duration
	unclaimed               unclaimed

	// narrowTo is what the member last asked of the Lease watch, and watchNarrowTo what the open one does.
	narrowTo, watchNarrowTo string

	// stopping says that it was told to leave, at stoppedAt, and dead that it has ended.
	stopping, standingBy, dead bool
	stoppedAt                  time.Duration
	startedAt                  time.Duration
	// If it was killed, that was at diedAt, when its Lease was good for diedWith more.
	diedAt, diedWith time.Duration
	// It does nothing until pausedUntil, and asleep stops its monotonic clock too.
	pausedUntil time.Duration
	asleep      bool
	// steppedAt is the member's last step, and wokeAt its first after a pause.
	steppedAt, wokeAt time.Duration
	// lapses counts the steps at which it was without a valid Lease, unasked.
	lapses int
	// doomedUntil is how long it may take to learn that its environment's Lease
	// was destroyed by hand.
	doomedUntil time.Duration
}

func (w *world) start(name, environment string, duration time.Duration, keeper bool) {
	p := &process{world: w, name: name, environment: environment, keeper: keeper, byNamespace: w.byNamespace, duration: duration, setAt: w.now, startedAt: w.now, rate: 1}
	p.base.Wall = w.between(0, 24*time.Hour)
	tokens := 0
	config := member.Config{
		Operator: operator, Environment: environment, LeaseNamespace: leaseNamespace,
		LeaseDuration: duration, DrainTimeout: drainTimeout, Keeper: keeper, Watchers: w.watchers,
		Profile:  format.Profile{DefaultEnvironment: cmp.Or(w.toldDefault, defaultEnvironment), ByNamespace: p.byNamespace, OrphanGraceSeconds: int64(orphanGrace / time.Second), Keys: w.keys},
		NewToken: func() string { tokens++; return name + "-" + strconv.Itoa(tokens) },
	}
	if keeper {
		config.LoanScopes = []format.LoanScope{{Selector: loanLabel}}
	} else if w.pods {
		p.pod, config.CrashNote = &pod{}, p
	}
	p.setBuild(&config)
	p.member, p.kind, p.informer.partitioned = member.New(config), w.newKind(&config), w.partitioned
	p.view = p.member.View()
	// A late Lease write must be harmless however late. A write to an object is
	// waited for during one lease duration.
	p.leaseLink = link{p: p, timeout: duration / 2, lateness: 2 * duration}
	p.objectLink = link{p: p, timeout: 65 * time.Second, lateness: duration * 9 / 10}
	p.leaseWatch = watch{
		link: &p.leaseLink, length: func() int { return len(w.server.leaseLog) },
		deliver: func(i int) {
			if event, shown := w.server.leaseLog[i].onWatch(p.watchNarrowTo); shown {
				p.observe(event)
			}
		},
	}
	w.processes = append(w.processes, p)
	p.startUnclaimed()
	p.listLeases()
	for _, event := range w.podEvents {
		p.hearPod(event)
	}
	p.tick()
}

func (p *process) clock() lease.Instant {
	passed := time.Duration(float64(p.now-p.setAt) * p.rate)
	now := lease.Instant{Monotonic: p.base.Monotonic + passed, Wall: p.base.Wall + passed}
	if p.asleep {
		now.Monotonic = p.base.Monotonic + time.Duration(float64(max(0, p.now-p.pausedUntil))*p.rate)
	}
	return now
}

// setClock fixes the present reading, so that the clocks can run otherwise from here.
func (p *process) setClock() {
	p.base, p.setAt, p.asleep = p.clock(), p.now, p.asleep && p.paused()
}

func (p *process) paused() bool { return p.now < p.pausedUntil }

func (p *process) valid() bool { return p.member.Fence().Margin(p.clock()) > 0 }

// later runs do in the process. What falls due in a pause runs after it, in any
// order, as goroutines would.
func (p *process) later(delay time.Duration, do func()) {
	p.after(delay, func() {
		switch {
		case p.dead:
		case p.paused():
			p.later(p.pausedUntil-p.now+p.between(0, 5*time.Millisecond), do)
		default:
			do()
		}
	})
}

// tick steps less often than the real shell, to save time, except at the deadline.
func (p *process) tick() {
	next := p.between(p.duration/25, p.duration/15)
	if p.now-p.steppedAt >= p.duration/50 || !p.valid() {
		p.step()
	}
	if margin := p.member.Fence().Margin(p.clock()); margin > 0 {
		next = min(next, margin+p.duration/100)
	} else if p.member.Fence().HasWork() {
		next = p.duration / 100
	}
	p.later(next, p.tick)
}

func (p *process) listLeases() {
	p.leaseWatch.list(func() func() {
		list := p.server.leaseList()
		return func() {
			if p.watchNarrowTo, list.Narrow = p.narrowTo, p.narrowTo != ""; list.Narrow {
				p.Counts.Narrowed++
			}
			p.observe(list)
		}
	})
}

// listBesideWatch makes a list that the member has asked for.
func (p *process) listBesideWatch(listing member.Listing) {
	var list lease.Event
	p.requestLease(func() error {
		list = p.server.leaseList()
		return nil
	}, func(err error) {
		if err == nil {
			p.member.Listed(listing, list, p.clock())
			p.step()
		}
	})
}

// requestLease hangs up after a timeout, on the watch too, as the client does.
func (p *process) requestLease(serve func() error, done func(error)) {
	sentAt := p.now
	p.leaseLink.call(serve, func(err error) {
		if err != nil && p.now-sentAt >= p.leaseLink.timeout {
			p.listLeases()
		}
		done(err)
	})
}

func (p *process) observe(event lease.Event) {
	p.member.Observe(event, p.clock())
	p.step()
}

func (p *process) step() {
	if p.dead {
		return
	}
	if p.steppedAt < p.pausedUntil {
		p.wokeAt = p.now
	}
	wasValid := p.valid()
	p.steppedAt = p.now
	out := p.member.Step(p.clock())
	if !wasValid || (!p.valid() && !p.stopping && !p.standingBy) {
		p.lapses++
	}
	if out.List != nil {
		p.listBesideWatch(*out.List)
	}
	if out.Reconnect {
		p.narrowTo = out.NarrowTo
		p.logf("%s watches the Leases anew, narrowly: %t", p.name, p.narrowTo != "")
		p.listLeases()
	}
	for _, write := range out.Writes {
		p.sendLease(write)
	}
	if view := p.member.View(); view != p.view {
		last := p.view
		p.view = view
		if view.Identity() != last.Identity() && view.Identity() != "" {
			p.identities++
		}
		if p.tracing && describe(view) != describe(last) {
			p.logf("%s is %s", p.name, describe(view))
		}
		// After a lapse, Feeds.Verify finds such an informer, once it has waited in vain for ten seconds.
		if p.informer.stuck && view.Ready() == nil && last.Ready() != nil {
			p.informer.stuck, p.faultsEnd = false, max(p.faultsEnd, p.now+10*time.Second)
			p.later(10*time.Second, p.relist)
		}
		if !p.keeper {
			p.viewChanged()
		}
	}
	p.hearRequests(out.Requests)
	for _, e := range p.entries {
		e.pollCalls()
	}
	if out.Err != nil {
		if p.logf("%s fails: %v", p.name, out.Err); errors.Is(out.Err, fence.ErrOverrun) {
			p.Counts.Overruns++
		}
		p.restart()
	} else if out.Done && !p.member.Fence().Leads() { // Start waits for the leader's work.
		p.logf("%s exits", p.name)
		p.judgeExit()
		p.dead = true
	}
}

func (p *process) sendLease(write member.Write) {
	var stored lease.Record
	p.requestLease(func() error {
		if write.Name == canaryLease && write.Version == p.storedCanary().Version {
			defer p.judgeRollout(p.storedRollout())
		}
		err := p.writeLease(write.Request)
		if err == nil && !write.Delete {
			stored = p.server.leases[p.server.findLease(write.Name)]
		}
		if err == nil && write.Reason != "" {
			p.server.wroteAt = p.now
			p.logf("%s writes Lease %s: %s", p.name, write.Name, write.Reason)
		}
		return err
	}, func(err error) {
		p.member.Answered(write, stored, err, p.clock())
		p.step()
	})
}

// restart ends the process, and starts another in its place, as the kubelet would.
func (p *process) restart() {
	p.dead, p.diedAt = true, p.now
	if !p.stopping && !p.keeper {
		p.after(time.Second, func() { p.start(p.name+"r", p.environment, p.duration, false) })
	}
}
