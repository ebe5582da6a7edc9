// Package rollout decides how far a canary goes: when it gets more objects, and when
// it loses them all. It does no I/O and reads no clock.
//
// A [Canary] is what the canary's Lease stores. People begin and end a rollout with
// [Canary.Start] and [Canary.End]. All that happens in between is [Step], which the
// default environment's leader runs on what the instances' Leases say.
package rollout

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"
)

// A State says where a rollout stands.
type State string

const (
	// Preparing waits for the default environment to say which of the next step's
	// objects fail already.
	Preparing State = "Preparing"
	// Trying lets the objects of a step move, and watches them for the interval.
	Trying State = "Trying"
	// Completed has passed its last step. It is watched for as long as it has objects.
	Completed State = "Completed"
	// RolledBack was worse than the default environment, and is at 0.
	RolledBack State = "RolledBack"
	// Ended is at 0 because somebody has aborted it, or its build has gone.
	Ended State = "Ended"
)

// A Canary is an environment that is to have a percentage of the objects that have no
// route, and the rollout that decides on that percentage. An operator has at most one.
//
// Only Environment and Percent are required. A record that has no State was written by
// hand or by a release without rollouts, and [Step] fills in the rest.
type Canary struct {
	Environment string `json:"environment"`
	Percent     int    `json:"percent"`
	// Before is how the default environment did before the canary had any object.
	Before Baseline `json:"before,omitzero"`

	// Number goes up with each rollout, so that whoever follows one can tell it from the next.
	Number int `json:"number,omitempty"`
	// Build is the one that the percentage belongs to, from [BuildOf]. Version is its name for people.
	Build   string `json:"build,omitempty"`
	Version string `json:"version,omitempty"`
	Plan    Plan   `json:"plan,omitzero"`

	State State `json:"state,omitempty"`
	// Since is when it came into that state, and Began when it got its first objects.
	Since time.Time `json:"since,omitzero"`
	Began time.Time `json:"began,omitzero"`
	// Reason says why it went back to 0, and From from which percentage.
	Reason string `json:"reason,omitempty"`
	From   int    `json:"from,omitempty"`
	// History has the latest steps that were judged, oldest first. That includes one that failed.
	History []Result `json:"history,omitempty"`

	// Excused counts the objects that were failing, or that the default environment
	// had not tried, when the canary got them.
	Excused int `json:"excused,omitempty"`
	// OldCrashes are the instances, of both environments, whose crash says nothing about this build.
	OldCrashes []string `json:"oldCrashes,omitempty"`
	// Offers identify the latest plans that were taken from a canary's flags. Its
	// instances go on offering theirs, and must not get it again after a rollback.
	Offers []string `json:"offers,omitempty"`
	// Rejected is the build that was last rolled back. It is stored beside the record,
	// where it outlasts a tool that applies a hand-written record again.
	Rejected string `json:"-"`
}

// These bound the lists of a [Canary], and so the size of its Lease.
const maxHistory, maxOffers, maxOldCrashes = 16, 16, 64

// A Baseline is how the default environment did while it had all the objects. It is stored
// because it cannot be measured later: a broken or busy object takes its figures with it.
type Baseline struct {
	Objects int `json:"objects"`
	Failing int `json:"failing,omitempty"`
	Wars    int `json:"wars,omitempty"`
	// Writes is for one second.
	Writes    float64 `json:"writes,omitempty"`
	LostReady int     `json:"lostReady,omitempty"`
	// ErrorShare is the part of its reconciles that failed, repeated failures aside.
	ErrorShare float64 `json:"errorShare,omitempty"`
}

// A Result is the canary beside the default environment, at the end of a step.
type Result struct {
	Percent int       `json:"percent"`
	At      time.Time `json:"at"`
	Canary  Side      `json:"canary"`
	Default Side      `json:"default"`
	// Failed says that the canary was rolled back for it.
	Failed bool `json:"failed,omitempty"`
}

// Active reports whether the canary has a percentage, or is about to get one.
func (c Canary) Active() bool { return c.Percent > 0 || c.State == Preparing }

// Next returns the percentage that is being prepared, or 0.
func (c Canary) Next() int {
	if c.State != Preparing {
		return 0
	}
	return c.Plan.after(c.Percent)
}

// Admits reports whether the percentage counts for a build.
func (c Canary) Admits(build string) bool {
	if c.Build == "" {
		return !sameBuild(build, c.Rejected)
	}
	return sameBuild(build, c.Build)
}

// Start returns the record that begins a plan, which must have a step, in an environment
// of one build. The same build in the same scope goes on from the percentage that it has,
// or from the plan's last step if that is lower. Any other starts at 0.
func (c Canary) Start(e Environment, plan Plan, now time.Time) Canary {
	build, version, _ := e.Build()
	next := Canary{Environment: e.Name, Number: c.Number + 1, Build: c.nameOf(build), Version: version, Plan: plan, Offers: c.Offers}
	if c.Percent > 0 && c.Environment == e.Name && c.Admits(build) && c.Plan.Scope == plan.Scope {
		next.Percent = min(c.Percent, slices.Max(plan.Steps))
		next.Before, next.Began, next.OldCrashes = c.Before, c.Began, c.OldCrashes
		// The objects that go back take their part of the excuses with them.
		next.Excused = (c.Excused*next.Percent + c.Percent - 1) / c.Percent
	}
	if slices.Contains(plan.Steps, next.Percent) {
		return next.enter(Trying, now)
	}
	return next.enter(Preparing, now)
}

// nameOf returns the stored name of a build, if that is the same one on another architecture.
func (c Canary) nameOf(build string) string {
	if sameBuild(build, c.Build) {
		return c.Build
	}
	return build
}

// End returns the record that gives every object back. After a rollback it keeps that one's reason.
func (c Canary) End(reason string, now time.Time) Canary {
	if c.State != RolledBack || c.Percent > 0 {
		c.Reason, c.From = reason, c.Percent
	}
	c.Percent = 0
	return c.enter(Ended, now)
}

func (c Canary) enter(state State, now time.Time) Canary {
	c.State, c.Since = state, now.UTC().Truncate(time.Second)
	return c
}

// Describe says in one sentence, without its full stop, where the rollout stands.
func (c Canary) Describe() string {
	name := fmt.Sprintf("%q", c.Environment)
	if c.Plan.Scope != (Scope{}) {
		name += fmt.Sprintf(" (%s)", c.Plan.Scope)
	}
	switch {
	case c.State == Preparing:
		return fmt.Sprintf("%s is at %d%%, and about to go to %d%%", name, c.Percent, c.Next())
	case c.State == Trying && slices.Contains(c.Plan.Steps, c.Percent):
		return fmt.Sprintf("%s is at %d%%, in step %d of %d", name, c.Percent, slices.Index(c.Plan.Steps, c.Percent)+1, len(c.Plan.Steps))
	case c.State == Completed && len(c.Plan.Steps) > 0:
		return fmt.Sprintf("%s is at %d%%, and has passed its last step", name, c.Percent)
	case c.Percent == 0 && c.Reason != "" && c.From == 0:
		return fmt.Sprintf("%q stays at 0%%: %s", c.Environment, c.Reason)
	case c.Percent == 0 && c.Reason != "":
		return fmt.Sprintf("%q went back from %d%% to 0: %s", c.Environment, c.From, c.Reason)
	default:
		return fmt.Sprintf("%s is at %d%%", name, c.Percent)
	}
}

// offerOf identifies a plan for one build in one environment.
func offerOf(environment, build string, p Plan) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %d %d %q %q", environment, build, p.Steps, p.interval(), p.Namespace, p.Selector))
	return hex.EncodeToString(sum[:8])
}

// appendLatest leaves list as it is, and keeps at most limit items.
func appendLatest[T any](list []T, item T, limit int) []T {
	return append(slices.Clone(list[max(0, len(list)+1-limit):]), item)
}
