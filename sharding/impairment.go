package sharding

import (
	"time"

	"envshard.dev/envshard/lease"
)

// An instance can hold its Lease and yet serve its objects badly, because its way to the
// API server is bad. It says so in its Lease. If a peer has a good one, the instance
// leaves its partitions and the lead to that peer, and stays Joining until it is well.
// If no peer has, it works on.

// An impairment says what is wrong. It is stored, and shown to people.
type impairment string

const (
	watchUntried   impairment = "its watch has yet to bring a renewal"
	watchLagging   impairment = "its watch of the Leases is late"
	renewalsSlow   impairment = "the API server is slow to answer it"
	renewalsTooFew impairment = "its Lease lapses between renewals"
	workSuspended  impairment = "it cannot read or renew the leader election Lease"
)

const (
	// slowRoundTrip is absolute, because it is the reconciles' writes that suffer.
	slowRoundTrip = 2500 * time.Millisecond
	// giveWayAfter is how many renewals in a row must find an instance impaired. Where
	// the whole cluster is in trouble, that is time enough for its peers to say so too.
	giveWayAfter = 5
)

// judgeRenewal is called once for each renewal that was stored.
func (m *Member) judgeRenewal(afterLapse bool) {
	m.renewedLate = afterLapse
	if m.impairedFor++; m.impairment() == "" {
		m.impairedFor = 0
	}
}

// impairment returns "" for a member that is well.
func (m *Member) impairment() impairment {
	switch {
	case m.suspended.Load():
		return workSuspended
	case m.hearing.watch == lagging:
		return watchLagging
	case m.roundTrip >= slowRoundTrip:
		return renewalsSlow
	case m.renewedLate:
		return renewalsTooFew
	case m.hearing.watch == untried:
		return watchUntried
	default:
		return ""
	}
}

// standsAside reports whether the member is impaired, and has a peer that is not.
func (m *Member) standsAside(now lease.Instant) bool {
	return !m.config.Keeper && m.impairment() != "" && m.hasPeer(now, func(i *instance) bool { return i.record.Impaired == "" })
}
