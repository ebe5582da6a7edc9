// Package liveness says for how long a Lease is good. [Hold] is the holder's side, and [Sighting]
// the observer's. They take the time as an argument, and do no I/O.
//
// A Lease does not stop a process. It only gives the holder a deadline, and
// gives an observer a later moment from which the holder is past it. That
// order holds for clocks with any offset, but only while their rates agree
// within 10%. Package fence sees to what a holder does after its deadline.
package liveness
