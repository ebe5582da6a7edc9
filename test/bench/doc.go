// Package bench measures one reconciler, run as real processes on a real API
// server, under controller-runtime's leader election and under envshard.
//
// Run it with "make bench". docs/performance.md has the figures, and
// docs/contributing/benchmarks.md the method.
// A missed target is reported, and does not fail the run.
package bench
