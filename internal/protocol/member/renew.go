package member

import (
	"slices"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

// renew writes the member's own Lease when it is due or has news.
func (m *Member) renew(now lease.Instant) {
	reserved := m.fence.UpdateReservations(m.hold, m.noticeForOthers, now)
	if m.phase == outside || m.phase == left {
		return
	}
	record := m.nextRecord(reserved, now)
	stored, news := lease.Record{Name: m.leaseName}, true
	if own := m.observer.latestOwn(); own != nil {
		stored, _ = own.Record()
		quiet := m.narrowing.quiet(&record, &own.Data)
		news = isNews(&record, &own.Data) || (stored.Quiet && !quiet) || m.drains.due(own, m.views.Last().Term(), now)
		stored.Quiet = quiet
	}
	release := m.phase == leaving && !m.drains.underWay() && !m.fence.Leads()
	due := news || release || m.hold.Due(now) || m.tasks.awaitsBarrier()
	if !due || m.outbox.busy(stored) {
		return
	}
	record.Renewal, stored.Duration = m.hold.Send(now)
	m.drains.sent(now)
	stored.Holder, stored.Data = m.id, format.Encode(record)
	write := Write{Request: lease.Request{Record: stored}, purpose: toRenew}
	if release {
		write.Holder, write.purpose, write.Reason = "", toMaintain, "the instance has stopped working"
	}
	m.outbox.send(write, now)
}

// nextRecord collects what the member's parts have to say in its Lease.
func (m *Member) nextRecord(reserved string, now lease.Instant) format.InstanceRecord {
	config, view := m.config, m.views.Last()
	return format.InstanceRecord{
		Format: format.Version, Can: format.Abilities(), Role: m.role(), Term: view.Term(), PausesHeard: view.PausesVersion(),
		ByNamespace: config.Profile.ByNamespace, Version: config.Version, Build: config.Build, Host: config.Host,
		LoanScopes: config.LoanScopes, Offer: config.Offer, Controllers: shardedControllers(m.profile.Load()),

		Acknowledgement: m.drains.ack,
		LoadReport:      m.load.report,
		Notices:         m.mailbox.next(now),
		Health:          *m.health.Load(),
		Impaired:        m.observer.impairment(),
		Stall:           m.Stall(),
		Reserved:        reserved,
		Cleared:         m.fence.ClearedSuspects(),
		Crashed:         m.roster.RecentCrashes(now),
		Outlived:        m.joiner.outlived,
	}
}

// isNews reports whether peers are waiting for something in the next record. The rest goes with the next renewal.
func isNews(next, stored *format.InstanceRecord) bool {
	return next.Role != stored.Role || next.PausesHeard != stored.PausesHeard || next.Stuck != stored.Stuck ||
		len(next.Cleared) > len(stored.Cleared) || next.Batch != stored.Batch || !slices.Equal(next.Finishing, stored.Finishing) ||
		next.Reserved != stored.Reserved || (next.Impaired != "" && stored.Impaired == "")
}

func (m *Member) role() format.Role {
	switch own := m.observer.latestOwn(); {
	case m.config.Keeper:
		return format.Keeping
	case m.phase == working:
		return format.Working
	case m.phase == leaving && own != nil && own.Data.Role != format.Joining:
		// Leaving counts as present, so a member that never worked stays Joining.
		return format.Leaving
	default:
		return format.Joining
	}
}

// noticeForOthers returns how long the instances of other environments can work without
// having heard of a reservation, and whether their releases all know what one is.
func (m *Member) noticeForOthers(now lease.Instant) (notice time.Duration, honoured bool) {
	for _, e := range m.roster.All() {
		for _, i := range e.Instances {
			if e.Name == m.config.Environment || i.Data.Role == format.Keeping || i.State(now) == liveness.Free {
				continue
			}
			if !slices.Contains(i.Data.Can, format.CanReserve) {
				return 0, false
			}
			record, _ := i.Record()
			notice = max(notice, record.Duration)
		}
	}
	return notice, true
}
