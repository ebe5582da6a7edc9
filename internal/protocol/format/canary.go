package format

import (
	"errors"
	"fmt"

	"envshard.dev/envshard/internal/rollout"
)

// A Canary is an environment that asks for a percentage of the objects that have no route,
// with the rollout that decides on that percentage. It is stored in a Lease of its own.
type Canary = rollout.Canary

// A CanaryRecord is the data of that Lease.
type CanaryRecord struct {
	Format int `json:"format"`
	Canary
	// ScopedPercent takes the place of Percent if the plan has a scope. A release that
	// knows no scope then sees 0, and not a percentage of every object.
	ScopedPercent int `json:"scopedPercent,omitempty"`
}

func (r CanaryRecord) formatVersion() int { return r.Format }

// Validate says what is wrong with the record, which people may have written.
func (r CanaryRecord) Validate() error {
	for _, percent := range []int{r.Percent, r.ScopedPercent} {
		if percent < 0 || percent > 100 {
			return fmt.Errorf("the percentage %d is not from 0 to 100", percent)
		}
	}
	if r.Environment == "" {
		return errors.New(`it has no "environment"`)
	}
	if _, err := ParseName(r.Environment); err != nil {
		return err
	}
	if r.Percent > 0 && r.Plan.Scope != (rollout.Scope{}) {
		return errors.New(`a plan with a namespace or a selector takes "scopedPercent" in place of "percent"`)
	}
	return r.Plan.Validate()
}
