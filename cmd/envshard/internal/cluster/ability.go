package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
)

// Require fails if an instance of some environments runs a release that cannot do
// something, and names those that do. verb is what it cannot, as in "pause objects".
func (o *Observer) Require(ctx context.Context, environments []string, verb string, can func(sharding.Instance) bool) error {
	var tooOld []string
	// The Lease of an old instance may be one that is about to run out.
	_, err := o.Settle(ctx, func(s *Snapshot) bool {
		tooOld = nil
		sure := true
		for environment, i := range s.Instances() {
			if state := s.Liveness(environment, i); slices.Contains(environments, environment) && i.Role != sharding.Keeping && !can(i) && state != Dead && state != Stopped {
				tooOld = append(tooOld, fmt.Sprintf("%s of %q (version %.40q on %.64q)", i.ID, environment, i.Version, i.Host))
				sure = sure && state == Live
			}
		}
		return sure
	})
	if err == nil && len(tooOld) > 0 {
		return fmt.Errorf("%s has instances whose release of envshard is too old to %s: %s. Upgrade them first", o.operator.Name, verb, strings.Join(tooOld, ", "))
	}
	return err
}

// Drain has an instance give up its partitions, or undoes that.
func (o *Observer) Drain(ctx context.Context, environment, id string, drain bool) error {
	for {
		o.mu.Lock()
		request, err := o.roster.Drain(environment, id, drain)
		o.mu.Unlock()
		if err == nil {
			err = o.client.Write(ctx, request)
		}
		if err != nil && !lease.Lost(err) {
			return err
		}
		// Either way, the Lease has changed.
		if stale := o.Refresh(ctx); stale != nil || err == nil {
			return stale
		}
	}
}
