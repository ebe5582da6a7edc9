package member

import (
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// The methods in this file are safe from any goroutine.

// Fence returns what says who in this instance may write now.
func (m *Member) Fence() *fence.State { return m.fence }

// Mailbox returns what carries requests to the other instances.
func (m *Member) Mailbox() *Mailbox { return m.mailbox }

// View returns the latest view. A new pointer means that something changed.
func (m *Member) View() *decision.View { return m.fence.View() }

// Leave makes the member drain its partitions and release its Lease, for good.
func (m *Member) Leave() {
	m.leave.Store(true)
	m.wake()
}

// StandBy makes the member leave, or not join, until it is called with false.
func (m *Member) StandBy(standBy bool) {
	m.standBy.Store(standBy)
	m.wake()
}

// Suspend stops the member's work as a lapse would, until it is called with
// false. The member keeps its Lease and its partitions.
func (m *Member) Suspend(suspended bool) {
	m.suspended.Store(suspended)
	m.fence.Suspend(suspended)
	m.wake()
}

// Describe replaces the kinds and controllers of the member's profile. They change
// when a controller starts or stops. The slices must not be changed afterwards.
func (m *Member) Describe(kinds []format.Kind, controllers []format.Controller) {
	profile := m.config.Profile
	profile.Kinds, profile.Controllers = kinds, controllers
	m.profile.Store(&profile)
	m.wake()
}

// Report sets the health that the member's Lease shows. It goes with the next renewal,
// and only a change of Stuck brings that forward.
func (m *Member) Report(health format.Health) {
	if m.health.Swap(&health).Stuck != health.Stuck {
		m.wake()
	}
}

// ObserveCrash takes the termination message of a container that has ended. If that is
// the crash note of an instance, it proves that the instance is dead, and its
// partitions move at once. Those that the note marks as busy wait for its Lease
// to run out, since a write to them may be on its way. Any other text is ignored.
//
// A container runtime can be wrong about that. An instance that gets its own note joins
// again under a new identity, and one that goes on renewing its Lease voids the proof.
func (m *Member) ObserveCrash(message string) {
	if m.crashes.Observe(message) {
		m.wake()
	}
}

// RequestTask has the member do what a verdict waits for. A new view follows when that is done.
// It may be called under the fence's lock.
func (m *Member) RequestTask(task decision.Task) { m.tasks.request(task) }

// NoteCacheBehind says whether the object of an access waits for the cache to show it. A long
// wait is a stall. It may be called under the fence's lock.
func (m *Member) NoteCacheBehind(access *fence.Access, behind bool, now lease.Instant) {
	m.stalls.lag.note(access, behind, now)
}

// Stall returns the stall that has lasted for a few lease durations, if there is one.
func (m *Member) Stall() format.Stall { return *m.stalls.lasting.Load() }

// WaitsForOthers reports whether the member lacks a Lease that it may get only once its pod is
// ready. A rolling update frees a quota only then, and a webhook may be the pod's own.
// The same goes for a member that waits for a version to stop that places a controller in another way.
func (m *Member) WaitsForOthers() bool { return m.stalls.waitsForOthers.Load() }
