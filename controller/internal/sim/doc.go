// Package sim runs the ownership protocol in simulated time, under faults, and
// judges each history by the guarantees G1 to G8.
//
// It does not test the I/O: HTTP, informers and goroutines are the business of
// the suites in test/. Everything that decides is the production code: each
// object's state machine, its access and permits, the member and the patches.
// Simulated are the API server, the network, the clocks, the author's
// controllers, and an informer whose store and listeners each run late on their own.
//
// A history is a [Script]. [Generate] makes one from a seed, [Run] plays it the
// same way every time, and [Shrink] cuts one that fails down to a few lines,
// ready for testdata/. commands.go lists what a script can say.
package sim
