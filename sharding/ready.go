package sharding

import (
	"errors"
	"slices"
)

// Ready returns why the instance cannot work, or nil if it can.
func (v *View) Ready() error {
	switch {
	case v.id == "":
		return errors.New("the instance has no Lease")
	case !v.valid:
		return errors.New("the instance's renewals fail, or it cannot read the Leases")
	case slices.ContainsFunc(v.loans, func(l loanView) bool { return l.live && l.Reference == Reference{v.self, v.id} }):
		return nil // A keeper needs no more than its Lease.
	case v.environment(v.self).unreadable:
		return errors.New("the environment's Lease cannot be read")
	case !v.working:
		return errors.New("the instance is joining or leaving its environment")
	default:
		return nil
	}
}
