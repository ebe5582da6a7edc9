package roster

import (
	"fmt"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/lease"
)

// A StoredCanary is what a [Roster] knows of the canary's Lease.
type StoredCanary struct {
	// Lease is zero while the Lease does not exist, and Canary also while it is unreadable.
	Lease lease.Record
	format.Canary
	// Scope matches that of the plan. It is nil if there is none.
	Scope      *ScopeMatcher
	Unreadable error
}

func readCanary(record lease.Record) StoredCanary {
	decoded, err := format.Decode[format.CanaryRecord](record.Data)
	stored := StoredCanary{Lease: record, Canary: decoded.Canary, Unreadable: err}
	stored.Environment, _ = format.ParseName(stored.Environment) // People write this one by hand.
	// No manifest sets the holder, so it stays when one is applied again.
	stored.Rejected = record.Holder
	if scope := stored.Plan.Scope; scope != (rollout.Scope{}) {
		stored.Percent, stored.Scope = decoded.ScopedPercent, stored.Scope.update([]format.LoanScope{{Namespace: scope.Namespace, Selector: scope.Selector}})
	}
	return stored
}

// Canary returns the canary that is asked for. It is zero if there is none, or with an error.
func (r *Roster) Canary() (format.Canary, error) {
	if err := r.canary.Unreadable; err != nil {
		return format.Canary{}, fmt.Errorf("cannot read the Lease %s: %w", r.canary.Lease.Name, err)
	}
	return r.canary.Canary, nil
}

// SetCanary returns the write that replaces what [Roster.Canary] returns.
func (r *Roster) SetCanary(canary format.Canary) (lease.Request, error) {
	record, next := format.CanaryRecord{Format: format.Version, Canary: canary}, r.canary.Lease
	if canary.Plan.Scope != (rollout.Scope{}) {
		record.Percent, record.ScopedPercent = 0, canary.Percent
	}
	if err := record.Validate(); err != nil {
		return lease.Request{}, err
	}
	next.Name, next.Holder, next.Data = format.CanaryLeaseName(r.operator), canary.Rejected, format.Encode(record)
	return lease.Request{Record: next}, nil
}

// StoredCanary returns the canary's Lease as it is known. The caller must not change it.
func (r *Roster) StoredCanary() *StoredCanary { return &r.canary }
