package decision

import (
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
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

// classifyClaim reads a claim annotation, and compares its term with the Leases.
func (v *View) classifyClaim(value string) (format.Reference, claimState) {
	switch value {
	case "":
		return format.Reference{}, unclaimed
	case v.claim:
		return format.Reference{Environment: v.self, Token: v.term}, ourClaim
	}
	claim, _ := format.ParseReference(value)
	unresolved := unknownClaim
	switch format.NamespaceHashOf(claim.Token) {
	case v.namespaceHash:
	case "":
		// A malformed claim can be of any length, so its task is keyed by a hash of
		// it.
		claim, unresolved = format.Reference{Token: strconv.FormatUint(xxhash.Sum64String(value), 16)}, malformedClaim
	default:
		return claim, foreignClaim
	}
	e := v.environment(claim.Environment)
	mayBeCurrent := e.term == claim.Token || e.unreadable
	switch {
	case mayBeCurrent && e.presence == roster.Running:
		return claim, heldClaim
	case mayBeCurrent:
		return claim, abandonedClaim
	case slices.Contains(e.ended, claim.Token), v.void[Task{checkTerm, claim}]:
		return claim, voidClaim
	default:
		return claim, unresolved
	}
}
