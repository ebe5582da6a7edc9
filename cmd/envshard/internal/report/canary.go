package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/internal/rollout"
)

// A Comparison has a canary beside the default environment.
type Comparison struct {
	Operator       string `json:"operator"`
	LeaseNamespace string `json:"leaseNamespace"`
	// Percent is what the canary asks for.
	Percent  int          `json:"percent"`
	Canary   rollout.Side `json:"canary"`
	Default  rollout.Side `json:"default"`
	Problems []Problem    `json:"problems"`
	// RolledBack says why the rollout went back to 0, if it did.
	RolledBack string `json:"rolledBack,omitempty"`
	// Rollout is nil unless the stored one is this canary's.
	Rollout *Rollout `json:"rollout,omitempty"`
}

// Compare describes the last lease duration, as the instances' Leases show it.
func Compare(s *cluster.Snapshot, canary string) Comparison {
	c := Comparison{
		Operator: s.Operator.Name, LeaseNamespace: s.Operator.LeaseNamespace, Problems: append([]Problem{}, idleCanary(s)...),
		Canary: s.Figures(canary).Side(), Default: s.Figures(s.Operator.DefaultEnvironment).Side(),
	}
	if s.Canary.Environment == canary {
		if c.Percent, c.Rollout = s.Canary.Percent, RolloutOf(s); s.Canary.State == rollout.RolledBack {
			c.RolledBack = s.Canary.Reason
		}
	}
	return c
}

// At returns the comparison with the figures by which the leader judged a step.
func (c Comparison) At(step rollout.Result) Comparison {
	c.Percent, c.Canary, c.Default = step.Percent, step.Canary, step.Default
	return c
}

// Headline says how much the canary has.
func (c Comparison) Headline() string {
	return fmt.Sprintf("%s is at %d%%, with %d of %s", c.Canary.Environment, c.Percent, c.Canary.Objects, terminal.Count(c.Canary.Objects+c.Default.Objects, "object"))
}

// Rows returns the table of the figures, with its headings first.
func (c Comparison) Rows() [][]string {
	tenths := func(x float64) string { return strconv.FormatFloat(x, 'f', 1, 64) }
	rows := [][]string{
		{"ENVIRONMENT"}, {"Version"}, {"Instances"}, {"Crashes"}, {"Objects"}, {"Failing objects"}, {"No longer Ready"},
		{"Reconciles/s"}, {"Errors/s"}, {"Writes/min for each object"}, {"Write wars"},
	}
	for role, s := range []rollout.Side{c.Canary, c.Default} {
		for i, cell := range []string{
			s.Environment + []string{" (canary)", " (default)"}[role], terminal.Shorten(strings.Join(s.Versions, ", "), 40),
			strconv.Itoa(s.Instances), strconv.Itoa(s.Crashes), strconv.Itoa(s.Objects), strconv.Itoa(s.Failing), strconv.Itoa(s.LostReady),
			tenths(s.Reconciles), tenths(s.Errors), tenths(s.WritesPerObject), strconv.Itoa(s.Wars),
		} {
			rows[i] = append(rows[i], cell)
		}
	}
	return rows
}

// canaryProblems are those that "envshard status" lists.
func canaryProblems(s *cluster.Snapshot) []Problem {
	if c := s.Canary; c.State == rollout.RolledBack && c.Percent == 0 {
		return []Problem{{Reason: RolledBack, Message: fmt.Sprintf(
			`The canary %s. What it wrote stays. Start a build that is mended, or close the matter with "envshard canary %s --abort".`, c.Describe(), c.Environment)}}
	}
	return append(idleCanary(s), unheardPlans(s)...)
}

// unheardPlans names the environments whose flags have a plan that the default environment is too old to read.
func unheardPlans(s *cluster.Snapshot) (problems []Problem) {
	standard, _ := s.Environment(s.Operator.DefaultEnvironment)
	if !slices.ContainsFunc(standard.Instances, func(i roster.Instance) bool { return atWork(s, standard.Name, i) && !i.CanRollOut }) {
		return nil
	}
	for _, e := range s.Environments {
		if slices.ContainsFunc(s.Figures(e.Name).Instances, func(i rollout.Instance) bool { return len(i.Offer.Steps) > 0 }) {
			problems = append(problems, Problem{Reason: IdleCanary, Message: fmt.Sprintf(
				"%q has --canary-steps and gets no object, because %q runs a release of envshard that is too old to carry out a plan. Upgrade that first.", e.Name, standard.Name)})
		}
	}
	return problems
}

// idleCanary says why a canary that is asked for gets no objects, if it does not.
func idleCanary(s *cluster.Snapshot) []Problem {
	asked := s.Canary
	e, _ := s.Environment(asked.Environment)
	build, _, single := s.Figures(asked.Environment).Build()
	why := "an instance of it, or of the default environment, runs a release of envshard that is too old for it"
	switch {
	case s.UnreadableCanary != nil:
		return []Problem{{Reason: UnreadableLease, Message: fmt.Sprintf(`No canary gets any object: %v. Correct it, or replace it with "envshard canary".`, s.UnreadableCanary)}}
	case asked.Percent == 0 || s.View("").Canary().Percent > 0:
		return nil
	case asked.Environment == s.Operator.DefaultEnvironment:
		why = "it is the default environment"
	case e.Presence != roster.Running:
		why = "it has no working instance"
	case !single || !asked.Admits(build):
		why = "it runs another build than the one that earned them"
	}
	return []Problem{{Reason: IdleCanary, Message: fmt.Sprintf(
		`The canary %q asks for %d%% of the objects and gets none, because %s. "envshard canary %s --abort" ends it.`,
		asked.Environment, asked.Percent, why, asked.Environment)}}
}
