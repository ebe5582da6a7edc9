// Package lease has the values that envshard's Lease protocol works with: a [Record] is one
// version of a Lease, an [Event] is one step in the history of the Leases, and an [Instant] is
// a time on the observer's own clocks. A tool can use [RecordOf] to read an operator's Leases.
//
// Operators do not need this package: see [envshard.dev/envshard/controller].
package lease
