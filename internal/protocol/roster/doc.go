// Package roster is what one observer knows of an operator's Leases: which environments and instances
// there are, and which of them are alive. It takes watch events and a time, and does no I/O.
package roster
