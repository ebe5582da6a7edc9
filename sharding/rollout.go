package sharding

import (
	"time"

	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/lease"
)

// This file runs [rollout.Step] in the default environment's leader.

// maxOutlived is how many lost Leases an instance owns up to. Later ones count as crashes,
// or a build that keeps starving its own renewals would never be rolled back.
const maxOutlived = 3

// A rolloutMemory is that of one version of the canary's Lease.
type rolloutMemory struct {
	version string
	rollout.Memory
}

// carryOutRollout writes the canary's Lease when its rollout has news. The write is a
// compare-and-swap, so it never undoes what a person or another leader has decided since.
func (m *Member) carryOutRollout(cutOff bool, now lease.Instant) {
	stored := &m.roster.canary
	if cutOff || m.view.Paused(stored.Plan.Namespace) || !m.view.leader || !m.view.IsDefault() || stored.unreadable != nil {
		// It cannot tell how the canary does meanwhile, so that time must not count as watched.
		m.rollout = rolloutMemory{}
		return
	}
	if m.rollout.version != stored.lease.Version {
		m.rollout = rolloutMemory{version: stored.lease.Version}
	}
	facts := rollout.Facts{InEffect: m.view.canary.percent > 0, Now: now.Monotonic, Time: time.Unix(0, int64(now.Wall))}
	for _, e := range m.roster.environments {
		if e.name != m.config.Environment && (e.name == stored.Environment || e.offersPlan()) {
			facts.Others = append(facts.Others, m.roster.figures(e, now))
		}
	}
	if len(facts.Others) == 0 && stored.Environment == "" {
		return
	}
	facts.Default = m.roster.figures(m.ownEnvironment(), now)
	var next *rollout.Canary
	if next, m.rollout.Memory = rollout.Step(stored.Canary, m.rollout.Memory, facts); next == nil {
		return
	}
	if request, err := m.roster.SetCanary(*next); err == nil { // Step makes a valid record of a valid one.
		m.outbox.send(Write{Request: request, Reason: "the canary " + next.Describe(), purpose: toMaintain}, now)
	}
}

func (e *environment) offersPlan() bool {
	for _, i := range e.instances {
		if len(i.record.Offer.Steps) > 0 {
			return true
		}
	}
	return false
}

// Figures returns what a rollout goes by, of one environment.
func (r *Roster) Figures(environment string, now lease.Instant) rollout.Environment {
	if e := r.environment(environment); e != nil {
		return r.figures(e, now)
	}
	return rollout.Environment{Name: environment}
}

func (r *Roster) figures(e *environment, now lease.Instant) rollout.Environment {
	figures := rollout.Environment{Name: e.name, Crashed: r.crashed(e, now)}
	for _, i := range e.instances {
		if figures.Outlived = append(figures.Outlived, i.record.Outlived...); !i.atWork(now) {
			continue
		}
		record, _ := i.Record()
		described := rollout.Instance{
			ID: i.id, Build: i.record.build(), Version: i.record.Version, Offer: i.record.Offer,
			Silence: i.Silence(now), LeaseDuration: record.Duration, Stuck: i.record.Stuck != "",
		}
		if w := i.record.Work; w != nil {
			described.Objects, described.Failing, described.Wars = w.Objects, w.Failing, w.Wars
			described.Total, described.Recent = w.Total.forRollout(), w.Recent.forRollout()
			if w.Survey.Of == r.canary.lease.Version {
				described.Survey = w.Survey
			}
		}
		figures.Instances = append(figures.Instances, described)
	}
	return figures
}

func (i *instance) atWork(now lease.Instant) bool {
	state := i.State(now)
	return (i.record.Role == Working || i.record.Role == Leaving) && (state == lease.Live || state == lease.Vanished)
}

func (r *instanceRecord) build() string { return rollout.BuildOf(r.Build, r.Version) }

func (c Counts) forRollout() rollout.Counts {
	return rollout.Counts{
		Milliseconds: c.Milliseconds, Reconciles: c.Reconciles, Errors: c.Errors, NewErrors: c.NewErrors, Writes: c.Writes, Conflicts: c.Conflicts,
	}
}
