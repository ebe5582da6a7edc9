// Package parity tests G8: an operator that is correct under leader election stays
// correct under envshard.
//
// One operator binary has the habits of real operators, and runs in either mode. Each
// test makes the same demands of both, so the run under leader election shows that a
// demand is fair. "make test" runs a quick part under envshard, and "make parity" all of it.
package parity
