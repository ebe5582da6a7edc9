package engine

// Wanted reports whether some controller would reconcile the object. One that every
// predicate turns away is never claimed, so nobody should wait for its claim.
func (o *Object) Wanted() bool { return o.asked != 0 || o.claimsSeen != noClaim }
