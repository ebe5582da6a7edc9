package sharding

import (
	"io"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/lease"
)

// Config is what a [Member] is started with. Names must have been through [ParseName].
type Config struct {
	Operator, Environment, LeaseNamespace string
	// LeaseDuration is at most [MaxLeaseDuration].
	LeaseDuration time.Duration
	// DrainTimeout is how long reconciles get to end before they are cancelled.
	DrainTimeout time.Duration
	Profile      Profile
	// Version and Host are for people.
	Version, Host string
	// Keeper makes a member that only keeps its environment present. It takes
	// no partitions, never leads, and ends when it loses its Lease.
	Keeper bool
	// LoanScopes are what a keeper borrows, besides the objects whose loan
	// annotation names it.
	LoanScopes []LoanScope
	// Build is ARCHITECTURE-HASH of the binary. It tells builds apart that have the same Version.
	Build string
	// Offer, if it has steps, asks the default environment's leader to roll this environment out.
	Offer rollout.Plan
	// NewToken makes identities and terms: short DNS labels that never repeat.
	// Nil means random ones.
	NewToken func() string
	// CrashNote, unless it is nil, gets a note of about 1.3 kB for [Member.Witness]: first
	// whole, and then a few bytes for every reconcile and write. It is called under a lock,
	// and must not block. What it was given must outlast the process, in that order.
	CrashNote io.WriterAt
}

// IsDefault reports whether the environment is the default one.
func (c *Config) IsDefault() bool { return c.Environment == c.Profile.DefaultEnvironment }

// A Member is one instance's part in the Lease protocol, as a state machine.
// One goroutine feeds it with [Member.Observe], [Member.Listed] and [Member.Answered],
// and calls [Member.Step] after each and at a steady pace; [Member.Run] does all that.
// The other methods are safe from any goroutine.
type Member struct {
	config Config
	roster *Roster
	hold   *lease.Hold
	gate   *gate
	outbox outbox
	mail   mailbox

	leave, standBy, suspended atomic.Bool
	// profile is the config's, with the latest kinds and controllers.
	profile atomic.Pointer[Profile]
	health  atomic.Pointer[Health]
	// stall and waitsForOthers are written by each step, for other goroutines.
	stall          atomic.Pointer[Stall]
	waitsForOthers atomic.Bool

	hearing   hearing
	meter     loadMeter
	probation probation
	rival     rival
	rollout   rolloutMemory

	phase phase
	// id is new for every Lease. A Lease that was lost is never taken back.
	id string
	// outlived has the identities whose Leases were taken from the member while it worked.
	outlived []string
	// created says that the Lease of id has been seen, with uid. A Lease of that
	// name with another uid was deleted and made again, and is not the member's.
	created bool
	uid     types.UID
	// released says that the server has accepted its release.
	released bool
	// since is when the phase began.
	since lease.Instant
	// impairedFor counts the renewals in a row at which the member was impaired, and
	// renewedLate says that the last one came after a lapse.
	impairedFor int
	renewedLate bool
	// roundTrip is how long the last renewal took to be answered.
	roundTrip time.Duration
	// writeError is why the member's own Lease, or its environment's, last could not be
	// written. It is nil once failedLease has changed.
	writeError  error
	failedLease lease.Record
	// clash is why the member must not work beside the others, or "": see [Member.placementClash].
	clash string
	// stalledSince is nil while nothing keeps the member from working.
	stalledSince *lease.Instant
	// failure, unless it is nil, has ended the member.
	failure error
	// ack is what the next renewal will say of the current term's tables.
	ack acknowledgement
	// A drain that began at drainingSince is acknowledged in part once it has
	// lasted partialAfter.
	drainingSince lease.Instant
	partialAfter  time.Duration
	// postponed are the partitions that it goes on working in, although the table
	// says to drain them.
	postponed Set

	// tasks are under way, and finishedTasks ended in the current step.
	tasks         []*pendingTask
	finishedTasks []leaseTask
	// void has the terms and keepers that tasks found to be gone. Views never
	// change, so it is copied before a change while voidShared says that one has it.
	void       map[leaseTask]bool
	voidShared bool

	view *View
	// tenures is the highest number that a tenure can have so far.
	tenures uint32
	// coldStart is the one table whose partitions get coldTenure. It is zero if
	// there is none, and once the member has owned a partition.
	coldStart tableVersion
	// Scratch space, so that a step in which nothing happens builds no View.
	environments []environmentView
	loans        []loanView
	// reported has, for each unreadable Lease, the problem that was last reported.
	reported map[string]string
}

type phase int

const (
	// outside has no Lease, and will join unless told to leave or stand by.
	outside phase = iota
	joining
	working
	// leaving drains its partitions, and then releases its Lease.
	leaving
	// left is final.
	left
)

// Output is what a step asks of the shell.
type Output struct {
	// Writes may be sent in any order. Each gets one [Member.Answered].
	Writes []Write
	// List, unless it is nil, asks for a current list of the Leases, for [Member.Listed].
	List *Listing
	// Reconnect asks for the watch to start again from a list, on another connection.
	Reconnect bool
	// Requests are those that peers have forwarded. MissedRequests says that there were more.
	Requests       []Request
	MissedRequests bool
	// Done says that the member has left for good, and its objects have been let go.
	Done bool
	// Err says that the member has stopped working for good, and its process must end.
	Err error

	// problems are news about Leases that cannot be read.
	problems []error
	// stall is one that has just been found to last.
	stall error
}

// NewMember returns a member that has yet to see the Leases.
func NewMember(config Config) *Member {
	if config.NewToken == nil {
		config.NewToken = randomToken
	}
	m := &Member{
		config: config, view: &View{}, voidShared: true, tenures: coldTenure,
		roster: NewRoster(config.Operator, config.LeaseNamespace, config.LeaseDuration),
		hold:   lease.NewHold(config.LeaseDuration),
		outbox: outbox{duration: config.LeaseDuration},
		mail:   mailbox{waiting: map[Request]struct{}{}, finishing: map[Request]struct{}{}},
	}
	m.gate = newGate(config, m.view)
	m.profile.Store(&m.config.Profile)
	m.health.Store(&Health{})
	m.stall.Store(&Stall{})
	return m
}

// View returns the latest view. A new pointer means that something changed.
func (m *Member) View() *View {
	m.gate.mu.Lock()
	defer m.gate.mu.Unlock()
	return m.gate.view
}

// Margin returns the time left until the instance must stop working.
func (m *Member) Margin(now lease.Instant) time.Duration {
	m.gate.mu.Lock()
	defer m.gate.mu.Unlock()
	return m.gate.deadline.Left(now)
}

// Leave makes the member drain its partitions and release its Lease, for good.
func (m *Member) Leave() {
	m.leave.Store(true)
	m.gate.wakeMember()
}

// StandBy makes the member leave, or not join, until it is called with false.
func (m *Member) StandBy(standBy bool) {
	m.standBy.Store(standBy)
	m.gate.wakeMember()
}

// Suspend stops the member's work as a lapse would, until it is called with
// false. The member keeps its Lease and its partitions.
func (m *Member) Suspend(suspended bool) {
	m.suspended.Store(suspended)
	m.gate.mu.Lock()
	defer m.gate.mu.Unlock()
	if m.gate.suspended = suspended; suspended {
		m.gate.deadline = lease.Deadline{}
	}
	m.gate.wakeMember()
}

// Answered takes the result of a write. stored is what a create or an update made.
func (m *Member) Answered(write Write, stored lease.Record, err error, now lease.Instant) {
	m.outbox.answered(write, err, now)
	own := write.Name == m.leaseName()
	if own {
		m.roundTrip = now.AtLeast(write.sentAt)
	}
	switch {
	case err == nil && own && write.Holder == "":
		m.released = true
	case err == nil && own:
		m.replied(stored, now)
	case err != nil && !lease.Lost(err) && (own || write.Name == m.ownEnvironment().lease.Name):
		m.writeError, m.failedLease = err, write.Record
	}
}

// Step brings the view and the fence up to date, and says what to write.
func (m *Member) Step(now lease.Instant) Output {
	if !m.roster.listed {
		return Output{Done: m.leave.Load()}
	}
	if m.failure != nil {
		m.hold.Drop()
		m.enter(left, now)
		m.publish(now)
		return Output{Err: m.failure}
	}
	var out Output
	if m.outbox.expire(m.latestVersion, now) {
		m.hearing.listWanted = true
	}
	if m.writeError != nil && m.latestVersion(m.failedLease.Name) != m.failedLease.Version {
		m.writeError = nil
	}
	cutOff := m.hold.CutOff(now)
	m.discountSilence(now)
	m.updatePhase(now)
	m.noteCrashes(now)
	m.runTasks(now)
	m.publish(now)
	if m.gate.overruns(m.hold.Deadline().Left(now) == 0, now) {
		m.failure = ErrOverrun
		return m.Step(now)
	}
	m.readNotices(&out, now)
	m.measureLoad(now)
	m.renew(now)
	// These steps judge peers by their silence, which a member that is cut off
	// cannot do.
	if !cutOff && !m.config.Keeper && (m.phase == working || m.phase == leaving) {
		m.lead(now)
		m.takeOver(now)
		m.cleanUp(now)
	}
	m.carryOutRollout(cutOff, now)
	if m.writeError != nil && lease.OverQuota(m.writeError) && (m.phase == joining || m.phase == working) {
		m.makeRoom(now)
	}
	m.keepInformed(&out, now)
	out.stall = m.noteStall(now)
	out.Writes, m.outbox.ready = m.outbox.ready, nil
	out.problems, out.Done = m.newProblems(), m.phase == left && !m.gate.hasObjects()
	return out
}

func (m *Member) ownEnvironment() *environment { return m.roster.ensure(m.config.Environment) }

// ownInstance returns the member's own entry in the roster, if it has one.
func (m *Member) ownInstance() *instance { return m.ownEnvironment().instance(m.id) }

func (m *Member) leaseName() string {
	return instanceLease(m.config.Operator, m.config.Environment, m.id)
}
