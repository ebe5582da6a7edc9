package member

import (
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// An instance can hold its Lease and yet serve its objects badly, because its way to the
// API server is bad. It says so in its Lease. If a peer has a good one, the instance
// leaves its partitions and the lead to that peer, and stays Joining until it is well.
// If no peer has, it works on.

const (
	watchUntried   format.Impairment = "its watch has yet to bring a renewal"
	watchLagging   format.Impairment = "its watch of the Leases is late"
	renewalsSlow   format.Impairment = "the API server is slow to answer it"
	renewalsTooFew format.Impairment = "its Lease lapses between renewals"
	workSuspended  format.Impairment = "it cannot read or renew the leader election Lease"
)

const (
	// slowRoundTrip is absolute, because it is the reconciles' writes that suffer.
	slowRoundTrip = 2500 * time.Millisecond
	// giveWayAfter is how many renewals in a row must find an instance impaired. Where
	// the whole cluster is in trouble, that is time enough for its peers to say so too.
	giveWayAfter = 5
)

// judgeRenewal is called once for each renewal that was stored.
func (o *observer) judgeRenewal(afterLapse bool) {
	o.renewedLate = afterLapse
	if o.impairedFor++; o.impairment() == "" {
		o.impairedFor = 0
	}
}

// impairment returns "" for a member that is well.
func (o *observer) impairment() format.Impairment {
	switch {
	case o.suspended.Load():
		return workSuspended
	case o.watch == lagging:
		return watchLagging
	case o.roundTrip >= slowRoundTrip:
		return renewalsSlow
	case o.renewedLate:
		return renewalsTooFew
	case o.watch == untried:
		return watchUntried
	default:
		return ""
	}
}

// standsAside reports whether the member is impaired, and has a peer that is not.
func (o *observer) standsAside(now lease.Instant) bool {
	return !o.config.Keeper && o.impairment() != "" && o.hasPeer(now, func(i *roster.InstanceLease) bool { return i.Data.Impaired == "" })
}
