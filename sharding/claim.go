package sharding

import (
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// claimState is what a claim annotation is worth.
type claimState int

const (
	unclaimed claimState = iota
	// ourClaim is of our environment's current term.
	ourClaim
	// heldClaim is of an environment that can hand the object over.
	heldClaim
	// abandonedClaim is of one that cannot, and whose term has yet to be ended.
	abandonedClaim
	// voidClaim may be replaced.
	voidClaim
	// unknownClaim has a term that may be newer than our view, or whose Lease
	// may have been deleted under a working instance.
	unknownClaim
	// malformedClaim may have been written over a working instance's.
	malformedClaim
	// foreignClaim is from another Lease namespace, of which we know nothing.
	foreignClaim
)

func (v *View) judgeClaim(value string) (Reference, claimState) {
	switch value {
	case "":
		return Reference{}, unclaimed
	case v.claim:
		return Reference{v.self, v.term}, ourClaim
	}
	claim, _ := ParseReference(value)
	doubt := unknownClaim
	switch realmOf(claim.Token) {
	case v.realm:
	case "":
		// It can be of any length, so it goes by its hash.
		claim, doubt = Reference{Token: strconv.FormatUint(xxhash.Sum64String(value), 16)}, malformedClaim
	default:
		return claim, foreignClaim
	}
	e := v.environment(claim.Environment)
	mayBeCurrent := e.term == claim.Token || e.unreadable
	switch {
	case mayBeCurrent && e.presence == Staffed:
		return claim, heldClaim
	case mayBeCurrent:
		return claim, abandonedClaim
	case slices.Contains(e.ended, claim.Token), v.void[inquiry{aboutTerm, claim}]:
		return claim, voidClaim
	default:
		return claim, doubt
	}
}
