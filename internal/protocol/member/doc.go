// Package member is one instance's part in the Lease protocol: it joins, renews, leads and takes over.
// [Member.Step] says which Leases to write, and does no I/O. [Member.Run] is the shell that does.
package member
