package member

import (
	"cmp"

	"envshard.dev/envshard/internal/protocol/crash"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/lease"
)

// A Member is one instance's part in the Lease protocol, as a state machine.
// One goroutine feeds it with [Member.Observe], [Member.Listed] and [Member.Answered],
// and calls [Member.Step] after each and at a steady pace; [Member.Run] does all that.
// The other methods are safe from any goroutine.
//
// Each part keeps its own state, and uses only parts that [New] makes before it.
type Member struct {
	*self
	outbox     *outbox
	views      *decision.Builder
	fence      *fence.State
	crashes    *crash.Detector
	mailbox    *Mailbox
	observer   *observer
	narrowing  *narrowing
	joiner     *joiner
	defaults   *defaults
	drains     *drains
	tasks      *tasks
	load       *loadMeter
	leader     *leader
	cleaner    *cleaner
	rollouts   *rolloutRunner
	stalls     *stallReporter
	unreadable unreadableLeases

	// failure, unless it is nil, has ended the member.
	failure error
}

// Output is what a step asks of the shell.
type Output struct {
	// Writes may be sent in any order. Each gets one [Member.Answered].
	Writes []Write
	// List, unless it is nil, asks for a current list of the Leases, for [Member.Listed].
	List *Listing
	// Reconnect asks for the watch to start again from a list, on another connection.
	// Unless NarrowTo is empty, that watch is to leave out every quiet Lease but the one of this name.
	Reconnect bool
	NarrowTo  string
	// Requests are those that peers have forwarded. MissedRequests says that there may have been more.
	Requests       []format.Request
	MissedRequests bool
	// Done says that the member has left for good, and its objects have been let go.
	Done bool
	// Err says that the member has stopped working for good, and its process must end.
	Err error

	// Problems are news about Leases that cannot be read.
	Problems []error
	// Stall is one that has just been found to last.
	Stall error
}

// New returns a member that has yet to see the Leases.
func New(config Config) *Member {
	if config.NewToken == nil {
		config.NewToken = format.RandomToken
	}
	config.Watchers = cmp.Or(config.Watchers, defaultWatchers)
	s := newSelf(&config)
	m := &Member{self: s, outbox: newOutbox(config.LeaseDuration), views: decision.NewBuilder(s.roster, config.Environment, &config.Profile)}
	m.fence = fence.New(fence.Options{
		LeaseDuration: config.LeaseDuration, DrainTimeout: config.DrainTimeout, CrashNote: config.CrashNote,
		Suspects: crash.NewSuspects(format.BuildName(config.Version, config.Build), config.LeaseDuration), WakeMember: s.wake,
	}, m.views.Last())
	m.crashes = crash.NewDetector(s.roster, config.Environment, config.LeaseDuration)
	m.mailbox = newMailbox(s)
	m.observer = newObserver(s, m.views)
	m.narrowing = &narrowing{self: s}
	m.joiner = newJoiner(s, m.outbox, m.views, m.fence, m.crashes, m.observer)
	m.defaults = newDefaults(s)
	m.drains = newDrains(s, m.fence)
	m.tasks = newTasks(s, m.outbox, m.views)
	m.load = newLoadMeter(s, m.views, m.fence)
	m.leader = newLeader(s, m.outbox, m.views, m.crashes, m.load)
	m.cleaner = newCleaner(s, m.outbox, m.views)
	m.rollouts = newRolloutRunner(s, m.outbox, m.views)
	m.stalls = newStallReporter(s, m.outbox, m.views, m.observer, m.joiner)
	return m
}

// Observe takes the next event of the Lease watch.
func (m *Member) Observe(event lease.Event, now lease.Instant) { m.observer.observe(event, now) }

// Listed takes the list that a step asked for. One that failed needs no answer.
func (m *Member) Listed(listing Listing, list lease.Event, now lease.Instant) {
	m.observer.listed(listing, list, now)
}

// Answered takes the result of a write. stored is what a create or an update made.
func (m *Member) Answered(write Write, stored lease.Record, err error, now lease.Instant) {
	m.outbox.answered(write, err, now)
	own := write.Name == m.leaseName
	if own {
		m.observer.roundTrip = now.AtLeast(write.sentAt)
	}
	switch {
	case err == nil && own && write.Holder == "":
		m.joiner.released = true
	case err == nil && own:
		m.observer.replied(stored, now)
	case err != nil && !leaseclient.Lost(err) && (own || write.Name == m.environment.Lease.Name):
		m.outbox.failure, m.outbox.failedLease = err, write.Record
	}
}

// Step brings the view and the fence up to date, and says what to write. It runs each part in turn.
func (m *Member) Step(now lease.Instant) Output {
	if !m.roster.Listed() {
		return Output{Done: m.leave.Load()}
	}
	if m.observer.restored {
		m.failure = errRestored
	}
	if m.failure != nil {
		m.hold.Drop()
		m.enter(left, now)
		m.publish(now)
		return Output{Err: m.failure}
	}
	var out Output
	if m.outbox.expire(m.observer.latestVersion, now) {
		m.observer.listWanted = true
	}
	cutOff := m.hold.CutOff(now)
	m.observer.discountSilence(now)
	m.joiner.updatePhase(now)
	m.crashes.Update(m.id, now)
	m.tasks.run(now)
	m.publish(now)
	if m.fence.Overruns(!m.valid(now), now) {
		m.failure = fence.ErrOverrun
		return m.Step(now)
	}
	m.mailbox.read(&out, m.views.Last().DefaultEnvironment(), now)
	m.load.measure(now)
	m.renew(now)
	// These steps judge peers by their silence, which a member that is cut off
	// cannot do. To lead, it must hear the quiet ones too.
	if !cutOff && !m.config.Keeper && (m.phase == working || m.phase == leaving) {
		if !m.observer.narrow {
			m.leader.lead(now)
		}
		m.tasks.takeOver(now)
		m.cleaner.cleanUp(now)
	}
	m.rollouts.carryOut(cutOff || m.observer.narrow, now)
	if m.outbox.overQuota() && (m.phase == joining || m.phase == working) {
		m.cleaner.makeRoom(now)
	}
	m.observer.keepInformed(&out, now)
	m.narrowing.update(&out, now)
	out.Stall = m.stalls.update(now)
	out.Writes, m.outbox.ready = m.outbox.ready, nil
	out.Problems, out.Done = m.unreadable.news(m.self), m.phase == left && !m.fence.HasObjects()
	return out
}
