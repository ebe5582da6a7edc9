package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// Require fails if an instance of some environments runs a release that cannot do
// something, and names those that do. verb is what it cannot, as in "pause a namespace".
func (o *Observer) Require(ctx context.Context, environments []string, verb string, can func(roster.Instance) bool) error {
	var tooOld []string
	// The Lease of an old instance may be one that is about to run out.
	_, err := o.Settle(ctx, func(s *Snapshot) bool {
		tooOld = nil
		sure := true
		for environment, i := range s.Instances() {
			if state := s.Liveness(environment, i); slices.Contains(environments, environment) && i.Role != format.Keeping && !can(i) && state != Dead && state != Stopped {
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
	return o.write(ctx, func(r *roster.Roster) (lease.Request, error) { return r.Drain(environment, id, drain) })
}

// write plans a write again whenever it loses a race, and returns once the observer shows it.
func (o *Observer) write(ctx context.Context, plan func(*roster.Roster) (lease.Request, error)) error {
	for {
		o.mu.Lock()
		request, err := plan(o.roster)
		o.mu.Unlock()
		if err == nil {
			err = o.client.Write(ctx, request)
		}
		if err != nil && !leaseclient.Lost(err) {
			return err
		}
		// Either way, the Lease has changed.
		if stale := o.awaitChange(ctx, request.Record); stale != nil || err == nil {
			return stale
		}
	}
}

// awaitChange returns once the observer has a later version of a Lease. A new list
// is slow to come, so it is only for a watch that has stalled.
func (o *Observer) awaitChange(ctx context.Context, last lease.Record) error {
	began := time.Now()
	return Poll(ctx, func() (bool, error) {
		o.mu.Lock()
		changed := o.records[last.Name].Version != last.Version
		o.mu.Unlock()
		if !changed && time.Since(began) > time.Second {
			return true, o.Refresh(ctx)
		}
		return changed, nil
	})
}
