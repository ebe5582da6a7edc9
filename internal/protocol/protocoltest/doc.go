// Package protocoltest has the Leases, objects and members that the protocol's tests share.
package protocoltest
