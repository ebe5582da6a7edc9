// Package sharding is for a tool that reads or writes what envshard stores on objects. It reads
// names and routes as an operator does, and finds an object's partition. Those rules never change:
// the golden copies in testdata are what every release must read.
//
// Operators do not need this package: see [envshard.dev/envshard/controller]. The protocol
// by which instances agree on an owner is internal, and docs/contributing/protocol.md describes it.
package sharding

import "envshard.dev/envshard/internal/protocol/format"

// A Partition is one of the 256 buckets into which objects fall. In each environment, one instance has it.
type Partition = format.Partition

// PartitionOf returns an object's partition: the low byte of the xxhash64 of
// "namespace/name", or with byNamespace of the namespace, if it has one.
func PartitionOf(namespace, name string, byNamespace bool) Partition {
	return format.PartitionOf(namespace, name, byNamespace)
}

// ParseName cleans the name of an operator or an environment as people type
// it: letter case and surrounding space do not matter.
func ParseName(text string) (string, error) { return format.ParseName(text) }

// ParseRoute reads a route: environments in order of preference, separated by
// commas. Spaces, letter case and empty entries do not matter. A route with no
// entry is no route.
func ParseRoute(text string) ([]string, error) { return format.ParseRoute(text) }
