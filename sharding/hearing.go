package sharding

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"envshard.dev/envshard/lease"
)

// This file has how a member learns of the Leases. The watch is enough while it is
// prompt. While it is late, the member keeps it and lists as well, and each renewal
// builds on the reply to the last.

var errRestored = errors.New("the cluster has gone back in time, as it does when etcd is restored, and every cache in this process may be wrong: restart the process")

// hearing is what a member knows of its own sources.
type hearing struct {
	// version is the resourceVersion that the roster has reached, and listVersion what
	// it was after the last list. The watch may have yet to pass that.
	version, listVersion string
	// reply is the member's own Lease as the reply to a renewal showed it. It is nil
	// unless that is ahead of the roster.
	reply *instance

	// listWanted asks for a list whatever the hold says. The last was asked for at listedAt.
	listWanted bool
	listedAt   lease.Instant
	// listError is why the last list failed, or nil.
	listError error

	// watched is the last renewal that the watch brought. awaited, unless it is zero,
	// is a later one that has been known to be stored since awaitedSince.
	watched, awaited uint64
	awaitedSince     lease.Instant
	watch            watchState
	// reconnectedAt is when the member last asked for another watch.
	reconnectedAt lease.Instant
}

type watchState int

const (
	// untried has yet to bring a renewal.
	untried watchState = iota
	prompt
	lagging
)

// startOver forgets the member's Lease. Its next one must show afresh that the watch works.
func (h *hearing) startOver() {
	if h.reply, h.awaited = nil, 0; h.watch == prompt {
		h.watch = untried
	}
}

// A Listing is a member's request for a current list of the Leases.
type Listing struct {
	askedAt lease.Instant
	// known is the newest resourceVersion that the member had seen by then.
	known string
}

// compareVersions is negative if a is older than b. ok is false unless both are numbers.
func compareVersions(a, b string) (order int, ok bool) {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return order, err == nil
}

func older(a, b string) bool {
	order, ok := compareVersions(a, b)
	return ok && order < 0
}

// Observe takes the next event of the Lease watch.
func (m *Member) Observe(event lease.Event, now lease.Instant) {
	h := &m.hearing
	if event.Type == lease.Listed {
		// A member that is not at work has no renewals to tell it that it was cut off,
		// but a new list means that its watch broke.
		if m.hold.CutOff(now) {
			m.roster.restart(now)
		}
		// Either a list of the member's own has overtaken this one, or the cluster has
		// gone back. Another list will tell.
		if older(event.Version, h.newest()) {
			h.listWanted = true
		}
		m.applyList(event, now)
		return
	}
	for _, record := range event.Records {
		if order, ok := compareVersions(record.Version, h.listVersion); !ok || order > 0 {
			m.apply(lease.Event{Type: event.Type, Records: []lease.Record{record}}, record.Version, now)
		}
		if record.Name == m.leaseName() && record.Holder == m.id {
			m.watchBrought(record, now)
		}
	}
}

// Listed takes the list that a step asked for. One that failed needs no answer.
func (m *Member) Listed(listing Listing, list lease.Event, now lease.Instant) {
	if older(list.Version, listing.known) {
		m.failure = errRestored
		return
	}
	m.applyList(list, now)
	m.hold.Listed(listing.askedAt, now)
	m.hearing.listWanted = false
}

func (m *Member) applyList(list lease.Event, now lease.Instant) {
	h := &m.hearing
	if !older(list.Version, h.version) {
		m.apply(list, list.Version, now)
	}
	h.listVersion, h.listError = h.version, nil
}

// apply brings the roster to a later version.
func (m *Member) apply(event lease.Event, version string, now lease.Instant) {
	m.discountSilence(now)
	first, before := !m.roster.listed, m.counters()
	m.roster.Observe(event, now)
	if e := m.ownEnvironment(); first && !e.occupied(now) {
		m.coldStart = tableVersion{e.record.Term, e.record.Table.Sequence + 1}
	}
	if event.Type == lease.Listed && m.counters().behind(before) {
		m.failure = errRestored
	}
	h := &m.hearing
	if h.version = version; h.reply != nil && !older(version, h.newest()) {
		h.reply = nil
	}
	if own := m.ownInstance(); own != nil {
		if record, exists := own.Record(); exists && record.Holder == m.id {
			m.renewalStored(own.record.Renewal, now)
			m.hold.Hear(own.record.Renewal, now)
		}
	}
}

// discountSilence starts the time of peers again while the member itself hears too little,
// since their silence proves nothing then. It goes by the member's own renewals, so one that
// has only just asked for its Lease cannot tell.
func (m *Member) discountSilence(now lease.Instant) {
	canTell := m.phase >= working || (m.created && now.AtLeast(m.since) >= m.config.LeaseDuration/2)
	if canTell && m.hold.CutOff(now) {
		m.roster.restart(now)
	}
}

// newest returns the newest resourceVersion that the member has seen.
func (h *hearing) newest() string {
	if h.reply == nil {
		return h.version
	}
	record, _ := h.reply.Record()
	return record.Version
}

// counters are those in a member's two Leases that never go back. A restore of
// etcd that raises the revision shows only in these.
type counters struct {
	uids     [2]string
	term     string
	sequence uint64
	renewal  uint64
}

func (m *Member) counters() counters {
	e := m.ownEnvironment()
	p := counters{term: e.record.Term, sequence: e.record.Table.Sequence}
	p.uids[0] = string(e.lease.UID)
	if own := m.ownInstance(); own != nil && own.unreadable == nil {
		record, _ := own.Record()
		p.uids[1], p.renewal = string(record.UID), own.record.Renewal
	}
	return p
}

func (p counters) behind(last counters) bool {
	return (p.uids[0] == last.uids[0] && p.term == last.term && p.sequence < last.sequence) ||
		(p.uids[1] == last.uids[1] && p.renewal < last.renewal)
}

// replied takes the member's own Lease from the reply to a renewal.
func (m *Member) replied(stored lease.Record, now lease.Instant) {
	reply := &instance{id: m.id}
	if reply.record, reply.unreadable = decode[instanceRecord](stored.Data); reply.unreadable != nil || !older(m.hearing.newest(), stored.Version) {
		return
	}
	if !m.created {
		m.created, m.uid = true, stored.UID
	}
	reply.See(stored, now)
	m.hearing.reply = reply
	m.renewalStored(reply.record.Renewal, now)
}

// latestOwn returns the newest that is known of the member's own Lease, or nil.
func (m *Member) latestOwn() *instance {
	if m.hearing.reply != nil {
		return m.hearing.reply
	}
	return m.ownInstance()
}

// latestVersion is [Roster.version], with the replies to renewals.
func (m *Member) latestVersion(leaseName string) string {
	if m.hearing.reply != nil && leaseName == m.leaseName() {
		return m.hearing.newest()
	}
	return m.roster.version(leaseName)
}

// renewalStored is called whenever some source shows a renewal.
func (m *Member) renewalStored(number uint64, now lease.Instant) {
	lapsed := m.phase == working && m.hold.Deadline().Left(now) == 0
	if !m.hold.Stored(number, now) {
		return
	}
	if h := &m.hearing; h.awaited == 0 && number > h.watched {
		h.awaited, h.awaitedSince = number, now
	}
	m.judgeRenewal(lapsed)
}

// watchBrought times the watch by the member's own renewals.
func (m *Member) watchBrought(record lease.Record, now lease.Instant) {
	h := &m.hearing
	own, _ := decode[instanceRecord](record.Data)
	if h.watched = max(h.watched, own.Renewal); h.awaited == 0 || h.watched < h.awaited {
		return
	}
	// It takes less lag to count as prompt again than to count as lagging, so that a
	// steady lag near the limit does not switch between the two.
	if h.watch == untried || now.AtLeast(h.awaitedSince) < m.config.LeaseDuration/4 {
		h.watch = prompt
	}
	h.awaited = 0
}

// keepInformed asks for a list, or for another watch, if the watch is late.
func (m *Member) keepInformed(out *Output, now lease.Instant) {
	h, duration := &m.hearing, m.config.LeaseDuration
	if h.awaited != 0 && now.AtLeast(h.awaitedSince) >= duration/2 {
		// Another connection may lead to a better server.
		if out.Reconnect = h.watch != lagging || now.AtLeast(h.reconnectedAt) >= duration; out.Reconnect {
			h.reconnectedAt = now
		}
		h.watch = lagging
	}
	// The first renewal gets the same time to come back on the watch as any other.
	due := m.hold.ListDue(now) && (m.phase != joining || now.AtLeast(m.since) >= duration/10)
	if (due || h.listWanted) && (h.listedAt == lease.Instant{} || now.AtMost(h.listedAt) >= duration/4) {
		h.listedAt = now
		out.List = &Listing{askedAt: now, known: h.newest()}
	}
}

// hasPeer reports whether another instance of the environment is at work, and passes a test.
func (m *Member) hasPeer(now lease.Instant, test func(*instance) bool) bool {
	return slices.ContainsFunc(m.ownEnvironment().instances, func(i *instance) bool {
		return i.id != m.id && i.record.Role == Working && i.death == nil && i.State(now) == lease.Live && test(i)
	})
}
