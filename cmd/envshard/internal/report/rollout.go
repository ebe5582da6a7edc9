package report

import (
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/rollout"
)

// RolledBack is the reason of the problem that a canary was worse than the default environment.
const RolledBack = "RolledBack"

// A Rollout is the plan of an operator's canary, how far it has come, and how it has ended.
type Rollout struct {
	Environment string `json:"environment"`
	// Version is that of the build that the rollout belongs to.
	Version string `json:"version"`
	rollout.Plan
	State   rollout.State `json:"state"`
	Since   time.Time     `json:"since"`
	Percent int           `json:"percent"`
	// Reason says why it went back to 0, and From from which percentage.
	Reason string `json:"reason,omitempty"`
	From   int    `json:"from,omitempty"`
	// Summary says all that in a sentence, without its full stop.
	Summary string `json:"summary"`
	// History has the latest steps that were judged, oldest first.
	History []rollout.Result `json:"history"`
}

// RolloutOf returns the operator's current or last rollout, or nil if it has had none.
func RolloutOf(s *cluster.Snapshot) *Rollout {
	c := s.Canary
	if c.State == "" {
		return nil
	}
	summary := c.Describe()
	if RolloutWaits(s) {
		summary += ". It is not judged, and goes no further, while its objects are paused"
	}
	return &Rollout{
		Environment: c.Environment, Version: c.Version, Plan: c.Plan, State: c.State, Since: c.Since, Percent: c.Percent,
		Reason: c.Reason, From: c.From, Summary: summary, History: append([]rollout.Result{}, c.History...),
	}
}

// RolloutWaits reports whether the leader leaves a rollout as it is, because the operator or the rollout's namespace is paused.
func RolloutWaits(s *cluster.Snapshot) bool {
	return s.Canary.Active() && s.Paused(s.Canary.Plan.Namespace)
}
