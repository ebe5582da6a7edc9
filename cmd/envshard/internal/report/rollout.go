package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/sharding"
)

// This file decides whether a canary is worse than the default environment.
//
// The two are not alike. The canary reconciles each object that arrives, and retries one
// that fails at once, while the default may be idle and deep in its backoff. So plain
// error rates would condemn a healthy canary.

const (
	// margin is how many times the default's rate still counts as no worse.
	margin = 1.5
	// An operator's first reconcile of an object may fail now and then, and may rewrite it.
	freeErrors, freeErrorShare = 3, 0.05
	freeWritesPerObject        = 5
)

// A Rollout judges one canary.
type Rollout struct {
	Canary string
	// Start is from before the first step.
	Start Moment
}

// Broken returns what is wrong with the canary's instances, or "". It needs no step to end.
func (r Rollout) Broken(s *cluster.Snapshot) string {
	now, start := Moment{Snapshot: s}.Compare(r.Canary, nil), r.Start.Compare(r.Canary, nil)
	// A failure of the nodes or the network takes as large a part of the default.
	crashes, theirs := r.newCrashes(s, r.Canary), r.newCrashes(s, s.Operator.DefaultEnvironment)
	switch {
	case ratio(crashes, start.Canary.Instances) > ratio(theirs, start.Default.Instances):
		return fmt.Sprintf("%s of it crashed, against %d of %q", terminal.Count(crashes, "instance"), theirs, now.Default.Environment)
	case now.Canary.Instances == 0:
		return "it has no working instance"
	case now.Canary.Stuck > 0 && now.Default.Stuck == 0:
		return "an instance of it is stuck: requests wait, and no reconcile ends"
	case s.View("").Canary().Percent == 0:
		return "an instance has started whose release of envshard is too old for a canary"
	default:
		return ""
	}
}

func (r Rollout) newCrashes(s *cluster.Snapshot, environment string) int {
	now, _ := s.Environment(environment)
	start, _ := r.Start.Environment(environment)
	return len(slices.DeleteFunc(slices.Clone(now.Crashed), func(id string) bool { return slices.Contains(start.Crashed, id) }))
}

// Worse returns in what the canary was worse during a step, or "". Its writes count only if they go
// on past halfway, since a new version may well rewrite all that belongs to each object that it gets.
func (r Rollout) Worse(began, halfway, ended Moment) string {
	step := ended.Compare(r.Canary, &began)
	return cmp.Or(hangs(began.Compare(r.Canary, nil).Canary, step.Canary), worse(r.Start.Baseline(), step, ended.Compare(r.Canary, &halfway)))
}

// hangs takes the canary before a step and during it. A reconcile that hangs is no error, and writes nothing.
func hangs(before, step Side) string {
	due := step.Objects - step.paused
	gained := due > before.Objects-before.paused
	if (due > 0 && step.total.Reconciles == 0) || (gained && step.counts.Reconciles == 0) {
		return fmt.Sprintf("it has %s, and no reconcile has ended. If they take that long, raise --interval", terminal.Count(due, "object"))
	}
	return ""
}

// worse takes the default as it was before the rollout, which is all that is left of it at 100%.
func worse(before sharding.Baseline, step, late Comparison) string {
	ours, theirs := step.Canary, step.Default
	// limit is for something that so many objects have. What the default has lost since
	// the start may have come with the objects, however few they are.
	limit := func(then, now float64) float64 {
		return max(margin*(then-now), byChance(max(ratio(then, before.Objects), ratio(now, theirs.Objects))*float64(ours.Objects)))
	}
	failing := limit(float64(before.Failing), float64(theirs.Failing))
	if float64(ours.Failing) > failing {
		return fmt.Sprintf("the reconciles of %d of its %s keep failing, against %d of %d in %q",
			ours.Failing, terminal.Count(ours.Objects, "object"), theirs.Failing, theirs.Objects, theirs.Environment)
	}
	if float64(ours.Wars) > limit(float64(before.Wars), float64(theirs.Wars)) {
		return fmt.Sprintf("it is in %s, against %d in %q", terminal.Count(ours.Wars, "write war"), theirs.Wars, theirs.Environment)
	}

	tries := firstTries(ours.counts)
	usual := max(ratio(theirs.counts.NewErrors, firstTries(theirs.counts)), ratio(theirs.total.NewErrors, firstTries(theirs.total)))
	if float64(ours.counts.NewErrors) > max(failing, byChance(usual*float64(tries)))+freeErrors+freeErrorShare*float64(tries) {
		return fmt.Sprintf("%d of %d reconciles failed, repeated failures aside, against %.1f%% in %q", ours.counts.NewErrors, tries, 100*usual, theirs.Environment)
	}

	writesMore := func(c Comparison, free int) bool {
		seconds := ratio(c.Canary.counts.Milliseconds, 1000*ours.Instances)
		return float64(c.Canary.counts.Writes) > limit(before.Writes*seconds, c.Default.Writes*seconds)+float64(free*max(ours.Objects, 1))
	}
	if writesMore(step, freeWritesPerObject) && writesMore(late, 1) {
		return fmt.Sprintf("it makes %.1f writes a minute for each object, against %.1f in %q", late.Canary.WritesPerObject, late.Default.WritesPerObject, theirs.Environment)
	}
	return ""
}

// firstTries counts the reconciles that succeeded, or were the first in a row to fail.
func firstTries(c sharding.Counts) int64 { return c.Reconciles - c.Errors + c.NewErrors }

// byChance is the most that is no worse than an expected count: the margin, and three
// standard deviations of a count of rare events.
func byChance(expected float64) float64 { return margin*expected + 3*math.Sqrt(max(expected, 0)) }
