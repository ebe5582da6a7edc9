package roster

import (
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/lease"
)

// OffersPlan reports whether an instance has the plan of a rollout in its flags.
func (e *EnvironmentLease) OffersPlan() bool {
	for _, i := range e.Instances {
		if len(i.Data.Offer.Steps) > 0 {
			return true
		}
	}
	return false
}

// Figures returns what a rollout goes by, of one environment.
func (r *Roster) Figures(environment string, now lease.Instant) rollout.Environment {
	if e := r.Environment(environment); e != nil {
		return r.figures(e, now)
	}
	return rollout.Environment{Name: environment}
}

func (r *Roster) figures(e *EnvironmentLease, now lease.Instant) rollout.Environment {
	figures := rollout.Environment{Name: e.Name, Crashed: r.crashed(e, now)}
	for _, i := range e.Instances {
		if figures.Outlived = append(figures.Outlived, i.Data.Outlived...); !i.AtWork(now) {
			continue
		}
		record, _ := i.Record()
		described := rollout.Instance{
			ID: i.ID, Build: i.Data.BuildID(), Version: i.Data.Version, Offer: i.Data.Offer,
			Silence: i.Silence(now), LeaseDuration: record.Duration, Stuck: i.Data.Stuck != "",
		}
		if w := i.Data.Work; w != nil {
			described.Objects, described.Failing, described.Wars = w.Objects, w.Failing, w.Wars
			described.Total, described.Recent = forRollout(w.Total), forRollout(w.Recent)
			if w.Survey.Of == r.canary.Lease.Version {
				described.Survey = w.Survey
			}
		}
		figures.Instances = append(figures.Instances, described)
	}
	return figures
}

func forRollout(c format.Counts) rollout.Counts {
	return rollout.Counts{
		Milliseconds: c.Milliseconds, Reconciles: c.Reconciles, Errors: c.Errors, NewErrors: c.NewErrors, Writes: c.Writes, Conflicts: c.Conflicts,
	}
}
