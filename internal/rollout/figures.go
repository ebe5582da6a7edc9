package rollout

import (
	"math"
	"slices"
	"time"
)

// An Environment is what the Leases say of one.
type Environment struct {
	Name string
	// Instances are those that are alive, and working or leaving.
	Instances []Instance
	// Crashed has the identities of those that have lately stopped renewing their Lease. Outlived
	// has those whose process has since joined again, and so was only cut off.
	Crashed, Outlived []string
}

// An Instance is what its Lease says of one.
type Instance struct {
	ID, Build, Version string
	// Offer is the plan in its flags. It has no step if there is none.
	Offer Plan
	// Silence is for how long its Lease has been unchanged.
	Silence, LeaseDuration time.Duration
	Stuck                  bool
	Objects, Failing, Wars int
	// Total is since the process started, and Recent of the last lease duration.
	Total, Recent Counts
	// Survey is zero unless it was made for the canary's Lease as that is now.
	Survey Survey
}

// Counts say what happened in some time.
type Counts struct {
	Milliseconds, Reconciles, Errors, Writes, Conflicts int64
	// NewErrors leaves out the retries that failed again, conflicts and cancellations.
	NewErrors int64
}

func (c Counts) add(o Counts, sign int64) Counts {
	return Counts{
		c.Milliseconds + sign*o.Milliseconds, c.Reconciles + sign*o.Reconciles, c.Errors + sign*o.Errors,
		c.Writes + sign*o.Writes, c.Conflicts + sign*o.Conflicts, c.NewErrors + sign*o.NewErrors,
	}
}

// A Survey is what an instance finds when it looks at each object of its partitions. The
// leader sees only Leases, so both environments make one regularly while there is a canary.
type Survey struct {
	// Of is the version of the canary's Lease that it was made for.
	Of string `json:"of"`
	// Partitions counts those that it covers.
	Partitions int `json:"partitions,omitempty"`

	// LostReady counts the objects that were Ready in this instance and no longer are,
	// although nobody has edited them.
	LostReady int `json:"lostReady,omitempty"`
	// FailingEdited counts the failing objects that are new since the rollout began, or were edited here.
	FailingEdited int `json:"failingEdited,omitempty"`
	// Unfinished counts the objects whose reconcile is running, or has yet to begin.
	Unfinished int `json:"unfinished,omitempty"`

	// The rest is the default environment's. Of the objects that the canary is to have,
	// Leaving are still here, and Unclaimed wait for the canary to take them.
	Leaving   int `json:"leaving,omitempty"`
	Unclaimed int `json:"unclaimed,omitempty"`
	// Of the objects that the next step adds, NextFailing have failed in their last
	// reconcile, and NextUntried have had none in this instance.
	NextFailing int `json:"nextFailing,omitempty"`
	NextUntried int `json:"nextUntried,omitempty"`
}

// A Side sums up one environment. Its JSON is part of the output of "envshard canary".
type Side struct {
	Environment string   `json:"environment"`
	Versions    []string `json:"versions"`
	Instances   int      `json:"instances"`
	Stuck       int      `json:"stuckInstances"`
	// Crashes are those of the last 60 lease durations.
	Crashes int `json:"crashes"`
	Objects int `json:"objects"`
	// Failing counts the objects whose reconciles keep failing.
	Failing   int `json:"failingObjects"`
	LostReady int `json:"lostReadyObjects"`
	Wars      int `json:"writeWars"`
	// The rates are of the last lease duration, or of a step.
	Reconciles      float64 `json:"reconcilesPerSecond"`
	Errors          float64 `json:"errorsPerSecond"`
	Writes          float64 `json:"writesPerSecond"`
	Conflicts       float64 `json:"conflictsPerSecond"`
	WritesPerObject float64 `json:"writesPerObjectPerMinute"`
}

// Side sums up the last lease duration.
func (e Environment) Side() Side { return e.since(nil).Side }

// Build returns the build that the environment runs. ok is false if it runs none, or several.
func (e Environment) Build() (build, version string, ok bool) {
	if len(e.Instances) == 0 {
		return "", "", false
	}
	first := e.Instances[0]
	return first.Build, first.Version, !slices.ContainsFunc(e.Instances, func(i Instance) bool { return !sameBuild(i.Build, first.Build) })
}

// figures are a [Side], and the sums that only the judgement needs.
type figures struct {
	Side
	// counts are for the time that the rates are of, and total since each instance started.
	counts, total Counts
	survey        Survey
}

// since sums up the time since an earlier reading, or the last lease duration if that is nil.
func (e Environment) since(earlier *Environment) figures {
	f := figures{Side: Side{Environment: e.Name, Versions: []string{}, Instances: len(e.Instances), Crashes: len(e.Crashed)}}
	for _, i := range e.Instances {
		if !slices.Contains(f.Versions, i.Version) {
			f.Versions = append(f.Versions, i.Version)
		}
		if i.Stuck {
			f.Stuck++
		}
		counts := i.Recent
		if earlier != nil {
			counts = i.Total.add(earlier.totalOf(i.ID), -1)
		}
		addRate := func(rate *float64, n int64) { *rate = rounded(*rate + ratio(1000*n, counts.Milliseconds)) }
		addRate(&f.Reconciles, counts.Reconciles)
		addRate(&f.Errors, counts.Errors)
		addRate(&f.Writes, counts.Writes)
		addRate(&f.Conflicts, counts.Conflicts)
		f.counts, f.total, f.survey = f.counts.add(counts, 1), f.total.add(i.Total, 1), f.survey.plus(i.Survey)
		f.Objects, f.Failing, f.Wars = f.Objects+i.Objects, f.Failing+i.Failing, f.Wars+i.Wars
	}
	f.LostReady, f.WritesPerObject = f.survey.LostReady, rounded(ratio(60*f.Writes, f.Objects))
	return f
}

func (s Survey) plus(o Survey) Survey {
	return Survey{
		"", s.Partitions + o.Partitions, s.LostReady + o.LostReady, s.FailingEdited + o.FailingEdited, s.Unfinished + o.Unfinished,
		s.Leaving + o.Leaving, s.Unclaimed + o.Unclaimed, s.NextFailing + o.NextFailing, s.NextUntried + o.NextUntried,
	}
}

// partitionCount is how many partitions an environment has.
const partitionCount = 256

// surveyed reports whether the environment's surveys cover all objects. They do not while
// an instance has yet to hear of the canary's Lease, or while partitions are moving.
func (f figures) surveyed() bool { return f.survey.Partitions >= partitionCount }

// totalOf is zero for an instance that had not started.
func (e Environment) totalOf(id string) Counts {
	if at := slices.IndexFunc(e.Instances, func(i Instance) bool { return i.ID == id }); at >= 0 {
		return e.Instances[at].Total
	}
	return Counts{}
}

// LeaseDuration returns the longest of the instances'.
func (e Environment) LeaseDuration() (longest time.Duration) {
	for _, i := range e.Instances {
		longest = max(longest, i.LeaseDuration)
	}
	return longest
}

// baseline takes the higher of the recent and the lifelong rate of writes. One lease
// duration may well fall between two rounds of an operator that works by a timer.
func (e Environment) baseline() Baseline {
	recent, lifelong := e.since(nil), e.since(&Environment{})
	return Baseline{
		Objects: recent.Objects, Failing: recent.Failing, LostReady: recent.LostReady, Wars: recent.Wars,
		Writes: max(recent.Writes, lifelong.Writes), ErrorShare: rounded(errorShare(recent.total)),
	}
}

// ratio is zero where there is nothing to divide by.
func ratio[A, B int | int64 | float64](a A, b B) float64 {
	if b <= 0 {
		return 0
	}
	return float64(a) / float64(b)
}

func rounded(x float64) float64 { return math.Round(1000*x) / 1000 }
