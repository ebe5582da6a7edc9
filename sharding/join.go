package sharding

import (
	"time"

	"envshard.dev/envshard/lease"
)

// updatePhase moves the member from phase to phase.
func (m *Member) updatePhase(now lease.Instant) {
	if m.phase != outside && m.phase != left && m.lostLease(now) {
		if m.hold.Drop(); m.released {
			m.gate.engage(false)
		} else if m.phase != joining && len(m.outlived) < maxOutlived {
			m.outlived = append(m.outlived, m.id)
		}
		m.id, m.created, m.released, m.writeError = "", false, false, nil
		m.hearing.startOver()
		m.enter(outside, now)
		if m.config.Keeper {
			// Loans name the keeper's identity. Under a new one they would all be void,
			// so a keeper does not rejoin.
			m.enter(left, now)
		}
	}
	unwanted := m.leave.Load() || m.standBy.Load()
	valid := m.hold.Deadline().Left(now) > 0
	m.clash = m.placementClash(now)
	switch {
	case m.phase == outside && m.leave.Load():
		m.enter(left, now)
	case m.phase == outside && !unwanted:
		m.id = m.config.NewToken()
		m.gate.nameInNote(m.leaseName())
		m.enter(joining, now)
	case m.phase == joining && unwanted, m.phase == working && (unwanted || m.clash != "" || m.mustStartOver(now)):
		m.enter(leaving, now)
	case m.phase == joining && valid && m.clash == "" && m.ownInstance() != nil && !m.standsAside(now) && now.AtLeast(m.since) >= m.announceDelay(now):
		m.enter(working, now)
		m.gate.engage(true)
	}
}

// mustStartOver reports whether a working member is to leave, and to join again under a
// new identity: because a peer can do better, or because peers take it for dead.
func (m *Member) mustStartOver(now lease.Instant) bool {
	return (m.impairedFor >= giveWayAfter && m.standsAside(now)) || m.gate.deathOf(m.leaseName()) != nil
}

func (m *Member) enter(next phase, now lease.Instant) { m.phase, m.since = next, now }

// lostLease reports whether the member's Lease was released, revoked or deleted.
func (m *Member) lostLease(now lease.Instant) bool {
	own := m.latestOwn()
	if own == nil {
		// One that leaves before its Lease exists has nothing to release.
		return m.created || m.released || (m.phase == leaving && !m.outbox.awaits(m.leaseName()))
	}
	record, exists := own.Record()
	if !m.created {
		m.created, m.uid = true, record.UID
	}
	return m.released || !exists || record.UID != m.uid || record.Holder != m.id || own.State(now) == lease.Free
}

// announceDelay returns how long the member stays Joining. An environment that
// keeps coming and going, such as a laptop on a bad network, would take its
// objects back and lose them each time. So after its second takeover in a row it
// waits half a duration, and twice as long after each further one, up to four
// durations.
func (m *Member) announceDelay(now lease.Instant) time.Duration {
	e := m.ownEnvironment()
	if m.config.Keeper || e.record.Term != "" || e.record.Takeovers < 2 || e.presence(now) != Absent {
		return 0
	}
	return m.config.LeaseDuration / 2 << min(e.record.Takeovers-2, 3)
}

// renew writes the member's own Lease when it is due or has news.
func (m *Member) renew(now lease.Instant) {
	reserved := m.updateReservations(now)
	if m.phase == outside || m.phase == left {
		return
	}
	record := instanceRecord{
		Format: format, Role: m.role(), Term: m.view.term, acknowledgement: m.ack,
		ByNamespace: m.config.Profile.ByNamespace, Version: m.config.Version, Host: m.config.Host,
		LoanScopes: m.config.LoanScopes, Outlived: m.outlived, Build: m.config.Build, Offer: m.config.Offer, Controllers: m.profile.Load().shardedControllers(),
		Can: abilities(), Health: *m.health.Load(), loadReport: m.meter.report,
		PausesHeard: m.view.pauses.version, Cleared: m.gate.clearedSuspects(), Crashed: m.roster.recentCrashes(now), Reserved: reserved, Impaired: m.impairment(), Stall: m.Stall(),
	}
	record.notices = m.nextNotices(now)
	stored, news := lease.Record{Name: m.leaseName()}, true
	if own := m.latestOwn(); own != nil {
		stored, _ = own.Record()
		news = own.record.Role != record.Role || own.record.PausesHeard != record.PausesHeard || own.record.Stuck != record.Stuck || len(record.Cleared) > len(own.record.Cleared) || m.ackDue(own, now) || record.isNews(own.record.notices) ||
			own.record.Reserved != reserved || (own.record.Impaired == "" && record.Impaired != "")
	}
	release := m.phase == leaving && m.ack.Busy == (Set{}) && !m.gate.leads()
	due := news || release || m.hold.Due(now) || m.awaitsBarrier()
	if !due || m.outbox.busy(stored) {
		return
	}
	record.Renewal, stored.Duration = m.hold.Send(now)
	// This write carries the acknowledgement, so the next partial one waits until
	// the drain has lasted twice as long.
	m.partialAfter = max(m.partialAfter, 2*now.AtLeast(m.drainingSince))
	stored.Holder, stored.Data = m.id, encode(record)
	write := Write{Request: lease.Request{Record: stored}, purpose: toRenew}
	if release {
		write.Holder, write.purpose, write.Reason = "", toMaintain, "the instance has stopped working"
	}
	m.outbox.send(write, now)
}

func (m *Member) role() Role {
	switch own := m.latestOwn(); {
	case m.config.Keeper:
		return Keeping
	case m.phase == working:
		return Working
	case m.phase == leaving && own != nil && own.record.Role != Joining:
		// Leaving counts as present, so a member that never worked stays Joining.
		return Leaving
	default:
		return Joining
	}
}
