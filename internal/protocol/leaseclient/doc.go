// Package leaseclient reads, watches and writes one operator's Leases. It decides nothing.
package leaseclient
