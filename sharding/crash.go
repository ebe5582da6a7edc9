package sharding

import (
	"slices"
	"time"

	"envshard.dev/envshard/lease"
)

// This file has what a member learns from the crashes of its peers.

const (
	// maxDeaths bounds the proofs that are kept for instances whose Lease is yet to be seen.
	maxDeaths = 256
	// crashMemory is for how many lease durations an early crash counts. By default
	// that is twice the kubelet's longest backoff.
	crashMemory = 60
)

// Witness takes the termination message of a container that has ended. If that is
// the crash note of an instance, it proves that the instance is dead, and its
// partitions move at once. Those that the note marks as busy wait for its Lease
// to run out, since a write to them may be on its way. Any other text is ignored.
//
// A container runtime can be wrong about that. An instance that gets its own note joins
// again under a new identity, and one that goes on renewing its Lease voids the proof.
func (m *Member) Witness(message string) {
	d, ok := readNote(message)
	name, _, ours := m.roster.split(d.leaseName)
	if !ok || !ours || name != m.config.Environment {
		return
	}
	m.gate.mu.Lock()
	defer m.gate.mu.Unlock()
	if known := m.gate.deaths; !slices.ContainsFunc(known, func(other death) bool { return other.leaseName == d.leaseName }) {
		m.gate.deaths = append(slices.Clip(known[max(0, len(known)-maxDeaths):]), d)
		m.gate.wakeMember()
	}
}

// deathOf returns the proof for the instance of a Lease, or nil.
func (g *gate) deathOf(leaseName string) *death {
	g.mu.Lock()
	defer g.mu.Unlock()
	if at := slices.IndexFunc(g.deaths, func(d death) bool { return d.leaseName == leaseName }); at >= 0 {
		return &g.deaths[at]
	}
	return nil
}

// outlivesProof reports whether an instance that was reported dead is alive after all. One
// renewal may have been on its way when it died, but not two. It must also have seen the
// present table, and with that what its peers have done about the report.
func (i *instance) outlivesProof(e *environment) bool {
	ack := i.acknowledged(e.record.Term)
	return i.record.Renewal >= i.diedAfter+2 && max(ack.Applied, ack.Seen) >= e.record.Table.Sequence
}

// noteCrashes matches the proofs with the instances, and times their lives.
func (m *Member) noteCrashes(now lease.Instant) {
	e := m.ownEnvironment()
	for _, i := range e.instances {
		record, _ := i.Record()
		switch {
		case i.id == m.id, i.survived:
		case i.death == nil:
			i.death, i.diedAfter = m.gate.deathOf(record.Name), i.record.Renewal
		case i.outlivesProof(e):
			i.death, i.survived = nil, true
		}
		switch state := i.State(now); {
		case i.joinedAt == nil && i.record.Role == Joining:
			i.joinedAt = new(now)
		case i.joinedAt != nil && i.record.Role == Working && (i.death != nil || state == lease.Free):
			// One that releases its Lease says first that it is leaving.
			m.probation.crashed(i.lastRenewedAt.AtLeast(*i.joinedAt), m.config.LeaseDuration, now)
			i.joinedAt = nil
		}
	}
}

// probation keeps partitions from an instance in a crash loop, which would leave them
// unserved at each crash. Nothing in a Lease links a process to the one before it.
// So after early crashes, every newcomer must outlive the last that crashed.
type probation struct {
	length time.Duration
	// crashedAt is the time of the last early crash, or nil.
	crashedAt *lease.Instant
}

func (p *probation) crashed(lifetime, duration time.Duration, now lease.Instant) {
	if lifetime >= stableAfter*duration {
		return
	}
	// One crash makes no loop, unless it came almost at once.
	if again := p.recent(duration, now); again || lifetime < duration {
		p.length = lifetime + duration
	} else {
		p.length = 0
	}
	p.crashedAt = new(now)
}

func (p *probation) recent(duration time.Duration, now lease.Instant) bool {
	return p.crashedAt != nil && now.AtLeast(*p.crashedAt) < crashMemory*duration
}

// covers reports whether an instance that has no partitions is still too young for any.
func (p *probation) covers(i *instance, duration time.Duration, now lease.Instant) bool {
	return i.joinedAt != nil && p.recent(duration, now) && i.lastRenewedAt.AtLeast(*i.joinedAt) < p.length
}

// awaitsDead reports whether an instance that is proven dead has a Lease that is yet to run out.
func (e *environment) awaitsDead(now lease.Instant) bool {
	return slices.ContainsFunc(e.instances, func(i *instance) bool { return i.death != nil && i.State(now) != lease.Free })
}
