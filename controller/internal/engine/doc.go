// Package engine is the life of one object in one instance, as a state machine.
//
// [Object.Step] takes an [Event], which says what has happened, and returns
// each [Effect] that must follow. It does no I/O, takes no lock and reads no
// clock. docs/contributing/design.md has the diagram of its states.
//
// Whether the instance may write at all depends on the Leases, and can change while a
// reconcile runs. So each verdict is an effect of its own, [Decide], which next.go answers under
// the lock of the fence. A [Tracker] carries out the effects that need the fence, and leaves only the I/O to
// its caller: package driver in production, and package sim in the simulation.
package engine
