// Package fence says who in this instance may write now.
//
// The [State] has the latest view and the deadline of the Lease. Under it an [Access] stands for one
// object, and issues the [WritePermit] that a reconcile carries in its context. [Transport] asks
// that permit about each write. The rule itself is in permit.go.
//
// The fence cannot recall a request that has left the process, and it cannot stop work that ignores
// its context. It refuses the writes that such work has not yet sent. docs/guarantees.md has the full list.
package fence
