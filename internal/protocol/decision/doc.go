// Package decision says what an instance must do about one object. A [View] is all that this needs from
// the Leases, [Decide] gives the [Verdict], and a [Patch] carries it out. It does no I/O.
//
// Ownership has two levels. A claim on the object says which environment has it, and that
// environment's table says which instance.
package decision
