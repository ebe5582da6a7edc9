package cluster

import (
	"context"
	"errors"
	"slices"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/lease"
)

// ErrUnchanged is what an edit returns to say that the stored canary is to stay as it is.
var ErrUnchanged = errors.New("the canary needs no change")

// EditCanary replaces the stored canary by what edit makes of it, which it calls again after a
// lost race. A Lease that cannot be read is given as the zero Canary, and why it cannot.
func (o *Observer) EditCanary(ctx context.Context, edit func(stored format.Canary, unreadable error) (format.Canary, error)) error {
	err := o.write(ctx, func(r *roster.Roster) (lease.Request, error) {
		next, err := edit(r.Canary())
		if err != nil {
			return lease.Request{}, err
		}
		return r.SetCanary(next)
	})
	if errors.Is(err, ErrUnchanged) {
		return nil
	}
	return err
}

// Figures returns what a rollout goes by, of one environment.
func (s *Snapshot) Figures(environment string) rollout.Environment {
	figures := s.figures[environment]
	figures.Name = environment
	return figures
}

// ViewWith returns what the default environment would see if another canary were stored.
func (s *Snapshot) ViewWith(canary format.Canary) (*decision.View, error) {
	records := s.Leases()
	for environment, i := range s.Instances() {
		// A new roster would take it for alive.
		if dead := s.record(environment, i); i.State == liveness.Dead {
			records = slices.DeleteFunc(records, func(r lease.Record) bool { return r.Name == dead.Name })
		}
	}
	roster := roster.New(s.Operator.Name, s.Operator.LeaseNamespace, DefaultLeaseDuration)
	write, err := roster.SetCanary(canary)
	if err != nil {
		return nil, err
	}
	roster.Observe(lease.Event{Type: lease.Listed, Records: append(records, write.Record)}, s.Now)
	return decision.NewView(roster, s.Operator.DefaultEnvironment, s.Operator.Profile, s.Now), nil
}
