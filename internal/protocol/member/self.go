package member

import (
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// self is what all the parts of a member go by: who the instance is, and what it knows of the Leases.
type self struct {
	config *Config
	roster *roster.Roster
	// environment is the roster's entry for the instance's own.
	environment *roster.EnvironmentLease
	hold        *liveness.Hold
	inputs

	// Only the joiner changes phase and id, until a failure ends the member. since is when the phase began.
	phase phase
	since lease.Instant
	// id is new for every Lease. A Lease that was lost is never taken back.
	id, leaseName string
	// created says that the Lease of id has been seen, with uid. A Lease of that
	// name with another uid was deleted and made again, and is not the member's.
	created bool
	uid     types.UID
}

// inputs are what other goroutines tell the member.
type inputs struct {
	leave, standBy, suspended atomic.Bool
	// profile is the config's, with the latest kinds and controllers.
	profile atomic.Pointer[format.Profile]
	health  atomic.Pointer[format.Health]
	// wakeups makes [Member.Run] take a step at once.
	wakeups chan struct{}
}

func newSelf(config *Config) *self {
	s := &self{
		config: config,
		roster: roster.New(config.Operator, config.LeaseNamespace, config.LeaseDuration),
		hold:   liveness.NewHold(config.LeaseDuration),
		inputs: inputs{wakeups: make(chan struct{}, 1)},
	}
	s.environment = s.roster.Ensure(config.Environment)
	s.setID("")
	s.profile.Store(&config.Profile)
	s.health.Store(&format.Health{})
	return s
}

// wake asks for a step.
func (in *inputs) wake() {
	select {
	case in.wakeups <- struct{}{}:
	default:
	}
}

// ownInstance returns the member's own entry in the roster, if it has one.
func (s *self) ownInstance() *roster.InstanceLease { return s.environment.Instance(s.id) }

func (s *self) setID(id string) {
	s.id, s.leaseName = id, format.InstanceLeaseName(s.config.Operator, s.config.Environment, id)
}

// valid reports whether the member is within the deadline of its Lease.
func (s *self) valid(now lease.Instant) bool { return s.hold.Deadline().Left(now) > 0 }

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

// hasPeer reports whether another instance of the environment is at work, and passes a test.
func (s *self) hasPeer(now lease.Instant, test func(*roster.InstanceLease) bool) bool {
	return slices.ContainsFunc(s.environment.Instances, func(i *roster.InstanceLease) bool {
		return i.ID != s.id && i.Data.Role == format.Working && i.CrashNote == nil && i.State(now) == liveness.Live && test(i)
	})
}

func (s *self) enter(next phase, now lease.Instant) { s.phase, s.since = next, now }

func (s *self) tick() time.Duration { return min(s.config.LeaseDuration/100, 100*time.Millisecond) }
