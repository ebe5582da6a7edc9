// Package format is everything that envshard stores: the keys on objects, the records in
// Leases, pauses, and the crash note. It reads and writes them, and decides nothing.
//
// [InstanceRecord] and [EnvironmentRecord] are what a Lease holds. Two releases run side by side
// in a rolling update, so a release may add only what an older one can safely drop. The golden
// copies in sharding/testdata hold it to that.
package format
