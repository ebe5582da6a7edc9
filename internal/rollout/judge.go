package rollout

import (
	"fmt"
	"math"
	"slices"
)

// This file decides whether a canary is worse than the default environment. Each
// judgement returns in what it is worse, or "".
//
// The two are not alike. The canary reconciles each object that arrives, and retries one
// that fails at once, while the default may be idle and deep in its backoff. So plain
// error rates would condemn a healthy canary.

const (
	// margin is how many times the default's rate still counts as no worse.
	margin = 1.5
	// An operator's first reconcile of an object may fail now and then, and may rewrite it.
	// People also create and edit objects that no build could reconcile.
	freeErrors, freeErrorShare = 3, 0.05
	freeWritesPerObject        = 5
	// freeShare of its objects may go wrong once a canary has passed its last step. It
	// may stay there for days, with none left in the default to show what is usual.
	freeShare = 0.01
)

// newCrashes returns how many instances of each environment have crashed during the
// rollout, and whether the canary has lost the larger part. A failure of the nodes or of
// the network takes as large a part of the default.
func (c Canary) newCrashes(canary, standard Environment) (ours, theirs int, worse bool) {
	count := func(e Environment) (n int, share float64) {
		n = len(c.unexcused(e))
		return n, ratio(n, max(n, len(e.Instances)))
	}
	ours, ourShare := count(canary)
	theirs, theirShare := count(standard)
	return ours, theirs, ourShare > theirShare
}

func (c Canary) unexcused(e Environment) []string {
	return slices.DeleteFunc(slices.Clone(e.Crashed), func(id string) bool { return slices.Contains(c.OldCrashes, id) })
}

// hangs takes the canary halfway through an interval, and at its end. A reconcile that
// hangs is no error, and writes nothing.
func (c Canary) hangs(halfway, ours figures) string {
	if ours.counts.Reconciles > 0 || min(halfway.survey.Unfinished, ours.survey.Unfinished) <= c.Excused {
		return ""
	}
	return fmt.Sprintf("it has %s, and no reconcile has ended. If they take that long, raise the interval", counted(ours.Objects, "object"))
}

// failingLimit is how many of the canary's objects may keep failing.
func (c Canary) failingLimit(ours, theirs figures) float64 {
	expected := max(float64(c.Excused), ratio(theirs.Failing, theirs.Objects)*float64(ours.Objects))
	edited := min(float64(ours.survey.FailingEdited), freeErrors+freeErrorShare*float64(ours.Objects))
	return objectsByChance(expected, ours.Objects) + edited + c.free(ours)
}

func (c Canary) free(ours figures) float64 {
	if c.State == Completed {
		return freeShare * float64(ours.Objects)
	}
	return 0
}

func (c Canary) fails(ours, theirs figures) string {
	if float64(ours.Failing) <= c.failingLimit(ours, theirs) {
		return ""
	}
	why := fmt.Sprintf("the reconciles of %d of its %s keep failing, against %d of %d in %q",
		ours.Failing, counted(ours.Objects, "object"), theirs.Failing, theirs.Objects, theirs.Environment)
	if c.Excused > 0 {
		why += fmt.Sprintf(", and %d that failed before they moved", c.Excused)
	}
	return why
}

// worse takes both environments over a whole interval.
func (c Canary) worse(ours, theirs figures) string {
	if why := c.fails(ours, theirs); why != "" {
		return why
	}
	usualLoss := max(ratio(c.Before.LostReady, c.Before.Objects), ratio(theirs.LostReady, theirs.Objects))
	if float64(ours.LostReady) > objectsByChance(usualLoss*float64(ours.Objects), ours.Objects)+c.free(ours) {
		return fmt.Sprintf("%d of its %s stopped being Ready, against %d of %d in %q",
			ours.LostReady, counted(ours.Objects, "object"), theirs.LostReady, theirs.Objects, theirs.Environment)
	}
	if float64(ours.Wars) > c.limit(float64(c.Before.Wars), float64(theirs.Wars), ours, theirs) {
		return fmt.Sprintf("it is in %s, against %d in %q", counted(ours.Wars, "write war"), theirs.Wars, theirs.Environment)
	}
	tries := float64(firstTries(ours.counts))
	usual := max(c.Before.ErrorShare, errorShare(theirs.counts), errorShare(theirs.total))
	if float64(ours.counts.NewErrors) > max(c.failingLimit(ours, theirs), byChance(usual*tries))+freeErrors+freeErrorShare*tries {
		return fmt.Sprintf("%d of %.0f reconciles failed, repeated failures aside, against %.1f%% in %q", ours.counts.NewErrors, tries, 100*usual, theirs.Environment)
	}
	return ""
}

// writesMore takes both environments over a whole interval, and over its second half. A new
// version may well rewrite all that belongs to each object, so only writes that go on count.
func (c Canary) writesMore(ours, theirs, oursLate, theirsLate figures) string {
	exceeds := func(ours, theirs figures, free int) bool {
		seconds := ratio(ours.counts.Milliseconds, 1000*ours.Instances)
		return float64(ours.counts.Writes) > c.limit(c.Before.Writes*seconds, theirs.Writes*seconds, ours, theirs)+float64(free*max(ours.Objects, 1))
	}
	if !exceeds(ours, theirs, freeWritesPerObject) || !exceeds(oursLate, theirsLate, 1) {
		return ""
	}
	return fmt.Sprintf("it makes %.1f writes a minute for each object, against %.1f in %q", oursLate.WritesPerObject, theirsLate.WritesPerObject, theirs.Environment)
}

// limit is for something of which the default had so much before the rollout, and has so
// much now. What it has lost since may have gone with the canary's objects, however few they are.
func (c Canary) limit(before, now float64, ours, theirs figures) float64 {
	return max(margin*(before-now), byChance(max(ratio(before, c.Before.Objects), ratio(now, theirs.Objects))*float64(ours.Objects)))
}

// firstTries counts the reconciles that succeeded, or were the first in a row to fail.
func firstTries(c Counts) int64 { return c.Reconciles - c.Errors + c.NewErrors }

func errorShare(c Counts) float64 { return ratio(c.NewErrors, firstTries(c)) }

// byChance is the most that is no worse than an expected count: the margin, and three
// standard deviations of a count of rare events.
func byChance(expected float64) float64 { return margin*expected + 3*math.Sqrt(max(expected, 0)) }

// objectsByChance is [byChance] for a count that cannot exceed the objects. The fewer of them
// are expected to be well, the less room there is for chance.
func objectsByChance(expected float64, objects int) float64 {
	well := max(float64(objects)-expected, 0)
	return expected + (margin-1)*min(expected, well) + 3*math.Sqrt(max(expected, 0)*ratio(well, objects))
}

func counted(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}
