// Package sharding decides which instance of an operator owns which object.
//
// It cannot recall a request that has left the process, and it cannot stop
// work that ignores its context. It refuses the writes that such work has not
// yet sent. docs/guarantees.md has the full list.
//
// Ownership has two levels. A claim on the object says which environment has
// it, and that environment's partition table says which instance. The
// decisions take values and a time, and do no I/O:
//
//   - A [Roster] is what the Leases say.
//   - A [Member] is one instance's part in the Lease protocol. [Member.Step]
//     says which Leases to write, and [Member.Run] is the shell that does so.
//   - [Decide] says what to do about one object, given a [View].
//   - A [Custody] takes one object through those verdicts in a safe order, and
//     issues the [Pass] that [Fence] checks on each write.
//
// Operators do not need this package. It is exported for package
// [envshard.dev/envshard/controller], which is built on it, and for tools such
// as the envshard command, which need little more than [Roster] and [Decide].
package sharding
