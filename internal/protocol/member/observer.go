package member

import (
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// This file has how a member learns of the Leases. The watch is enough while it is
// prompt. While it is late, the member keeps it and lists as well, and each renewal
// builds on the reply to the last.

var errRestored = errors.New("the cluster has gone back in time, as it does when etcd is restored, and every cache in this process may be wrong: restart the process")

// An observer keeps the roster up to date, and judges the member's way to the API server.
type observer struct {
	*self
	views *decision.Builder

	// version is the resourceVersion that the roster has reached, and listVersion what
	// it was after the last list. The watch may have yet to pass that.
	version, listVersion string
	// narrow says that the watch leaves out the quiet Leases.
	narrow bool
	// reply is the member's own Lease as the reply to a renewal showed it. It is nil
	// unless that is ahead of the roster.
	reply *roster.InstanceLease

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

	// roundTrip is how long the last renewal took to be answered.
	roundTrip time.Duration
	// impairedFor counts the renewals in a row at which the member was impaired, and
	// renewedLate says that the last one came after a lapse.
	impairedFor int
	renewedLate bool
	// restored says that the Leases have gone back in time. It is never cleared.
	restored bool
}

func newObserver(s *self, views *decision.Builder) *observer {
	return &observer{self: s, views: views}
}

type watchState int

const (
	// untried has yet to bring a renewal.
	untried watchState = iota
	prompt
	lagging
)

// startOver forgets the member's Lease. Its next one must show afresh that the watch works.
func (o *observer) startOver() {
	if o.reply, o.awaited = nil, 0; o.watch == prompt {
		o.watch = untried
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

// observe takes the next event of the Lease watch.
func (o *observer) observe(event lease.Event, now lease.Instant) {
	if event.Type == lease.Listed {
		// A member that is not at work has no renewals to tell it that it was cut off,
		// but a new list means that its watch broke.
		if o.hold.CutOff(now) {
			o.roster.RestartCounts(now)
		}
		// Either a list of the member's own has overtaken this one, or the cluster has
		// gone back. Another list will tell.
		if older(event.Version, o.newest()) {
			o.listWanted = true
		}
		o.discountSilence(now)
		o.narrow = event.Narrow
		o.applyList(event, now)
		return
	}
	for _, record := range event.Records {
		switch order, ok := compareVersions(record.Version, o.listVersion); {
		case ok && order <= 0:
		case o.narrow && event.Type == lease.Deleted && record.Name != o.leaseName && o.roster.MarkQuiet(record.Name, now):
		default:
			o.apply(lease.Event{Type: event.Type, Records: []lease.Record{record}}, record.Version, now)
		}
		if record.Name == o.leaseName && record.Holder == o.id {
			o.watchBrought(record, now)
		}
	}
}

// listed takes the list that a step asked for.
func (o *observer) listed(listing Listing, list lease.Event, now lease.Instant) {
	if older(list.Version, listing.known) {
		o.restored = true
		return
	}
	o.applyList(list, now)
	o.hold.Listed(listing.askedAt, now)
	o.listWanted = false
}

func (o *observer) applyList(list lease.Event, now lease.Instant) {
	if !older(list.Version, o.version) {
		o.apply(list, list.Version, now)
	}
	o.listVersion, o.listError = o.version, nil
}

// apply brings the roster to a later version.
func (o *observer) apply(event lease.Event, version string, now lease.Instant) {
	o.discountSilence(now)
	first, before := !o.roster.Listed(), o.counters()
	o.roster.Observe(event, now)
	if first {
		o.views.NoteFirstList(now)
	}
	if event.Type == lease.Listed && o.counters().behind(before) {
		o.restored = true
	}
	if o.version = version; o.reply != nil && !older(version, o.newest()) {
		o.reply = nil
	}
	if own := o.ownInstance(); own != nil {
		if record, exists := own.Record(); exists && record.Holder == o.id {
			o.renewalStored(own.Data.Renewal, now)
			o.hold.Hear(own.Data.Renewal, now)
		}
	}
}

// discountSilence restarts the count of each peer's silence while the member itself is cut off,
// since their silence proves nothing then. It goes by the member's own renewals, so one that
// has only just asked for its Lease cannot tell. Nor does the silence of a peer count whose
// renewals the watch leaves out.
func (o *observer) discountSilence(now lease.Instant) {
	if o.narrow {
		o.roster.AssumeQuietRenewed(now)
	}
	canTell := o.phase >= working || (o.created && now.AtLeast(o.since) >= o.config.LeaseDuration/2)
	if canTell && o.hold.CutOff(now) {
		o.roster.RestartCounts(now)
	}
}

// newest returns the newest resourceVersion that the member has seen.
func (o *observer) newest() string {
	if o.reply == nil {
		return o.version
	}
	record, _ := o.reply.Record()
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

func (o *observer) counters() counters {
	e := o.environment
	p := counters{term: e.Data.Term, sequence: e.Data.Table.Sequence}
	p.uids[0] = string(e.Lease.UID)
	if own := o.ownInstance(); own != nil && own.Unreadable == nil {
		record, _ := own.Record()
		p.uids[1], p.renewal = string(record.UID), own.Data.Renewal
	}
	return p
}

func (p counters) behind(last counters) bool {
	return (p.uids[0] == last.uids[0] && p.term == last.term && p.sequence < last.sequence) ||
		(p.uids[1] == last.uids[1] && p.renewal < last.renewal)
}

// replied takes the member's own Lease from the reply to a renewal.
func (o *observer) replied(stored lease.Record, now lease.Instant) {
	reply := &roster.InstanceLease{ID: o.id}
	if reply.Data, reply.Unreadable = format.Decode[format.InstanceRecord](stored.Data); reply.Unreadable != nil || !older(o.newest(), stored.Version) {
		return
	}
	if !o.created {
		o.created, o.uid = true, stored.UID
	}
	reply.See(stored, now)
	o.reply = reply
	o.renewalStored(reply.Data.Renewal, now)
}

// latestOwn returns the newest that is known of the member's own Lease, or nil.
func (o *observer) latestOwn() *roster.InstanceLease {
	if o.reply != nil {
		return o.reply
	}
	return o.ownInstance()
}

// latestVersion is [roster.Roster.LeaseVersion], with the replies to renewals.
func (o *observer) latestVersion(leaseName string) string {
	if o.reply != nil && leaseName == o.leaseName {
		return o.newest()
	}
	return o.roster.LeaseVersion(leaseName)
}

// renewalStored is called whenever some source shows a renewal.
func (o *observer) renewalStored(number uint64, now lease.Instant) {
	lapsed := o.phase == working && !o.valid(now)
	if !o.hold.Stored(number, now) {
		return
	}
	if o.awaited == 0 && number > o.watched {
		o.awaited, o.awaitedSince = number, now
	}
	o.judgeRenewal(lapsed)
}

// watchBrought times the watch by the member's own renewals.
func (o *observer) watchBrought(record lease.Record, now lease.Instant) {
	own, _ := format.Decode[format.InstanceRecord](record.Data)
	if o.watched = max(o.watched, own.Renewal); o.awaited == 0 || o.watched < o.awaited {
		return
	}
	// It takes less lag to count as prompt again than to count as lagging, so that a
	// steady lag near the limit does not switch between the two.
	if o.watch == untried || now.AtLeast(o.awaitedSince) < o.config.LeaseDuration/4 {
		o.watch = prompt
	}
	o.awaited = 0
}

// keepInformed asks for a list, or for another watch, if the watch is late.
func (o *observer) keepInformed(out *Output, now lease.Instant) {
	duration := o.config.LeaseDuration
	if o.awaited != 0 && now.AtLeast(o.awaitedSince) >= duration/2 {
		// Another connection may lead to a better server.
		if out.Reconnect = o.watch != lagging || now.AtLeast(o.reconnectedAt) >= duration; out.Reconnect {
			o.reconnectedAt = now
		}
		o.watch = lagging
	}
	// The first renewal gets the same time to come back on the watch as any other.
	due := o.hold.ListDue(now) && (o.phase != joining || now.AtLeast(o.since) >= duration/10)
	if (due || o.listWanted) && (o.listedAt == lease.Instant{} || now.AtMost(o.listedAt) >= duration/4) {
		o.listedAt = now
		out.List = &Listing{askedAt: now, known: o.newest()}
	}
}
