package report

import (
	"fmt"
	"slices"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/sharding"
)

// A Comparison has a canary beside the default environment.
type Comparison struct {
	Operator       string `json:"operator"`
	LeaseNamespace string `json:"leaseNamespace"`
	// Percent is what the canary asks for.
	Percent  int       `json:"percent"`
	Canary   Side      `json:"canary"`
	Default  Side      `json:"default"`
	Problems []Problem `json:"problems"`
	// RolledBack says why a rollout went back to 0, if it did. The rest is from just before that.
	RolledBack string `json:"rolledBack,omitempty"`
}

// A Side is one environment of a [Comparison].
type Side struct {
	Environment string   `json:"environment"`
	Versions    []string `json:"versions"`
	Instances   int      `json:"instances"`
	Stuck       int      `json:"stuckInstances"`
	// Crashes are those of the last 60 lease durations.
	Crashes int `json:"crashes"`
	Objects int `json:"objects"`
	// Failing counts the objects whose reconciles keep failing.
	Failing int `json:"failingObjects"`
	Wars    int `json:"writeWars"`
	// The rates are of the last lease duration, or of a rollout's step.
	Rates
	WritesPerObject float64 `json:"writesPerObjectPerMinute"`

	// counts has the sum over the instances for that time, and total since each started.
	counts, total sharding.Counts
	// paused counts those of its objects that it is not to reconcile.
	paused int
}

// A Moment is an operator's Leases, and how many objects each environment has claimed, and has paused.
type Moment struct {
	*cluster.Snapshot
	Objects, Paused map[string]int
}

// Baseline returns how the default environment did before the canary had any object.
func (m Moment) Baseline() sharding.Baseline {
	if m.Canary.Percent > 0 && m.Canary.Before != (sharding.Baseline{}) {
		return m.Canary.Before
	}
	return m.side(m.Operator.DefaultEnvironment, nil).baseline()
}

func (s Side) baseline() sharding.Baseline {
	return sharding.Baseline{Objects: s.Objects, Failing: s.Failing, Wars: s.Wars, Writes: s.Writes}
}

// Compare describes the time since an earlier moment, or the last lease duration if that is nil.
func (m Moment) Compare(canary string, since *Moment) Comparison {
	c := Comparison{
		Operator: m.Operator.Name, LeaseNamespace: m.Operator.LeaseNamespace, Problems: append([]Problem{}, canaryProblems(m.Snapshot)...),
		Canary: m.side(canary, since), Default: m.side(m.Operator.DefaultEnvironment, since),
	}
	if m.Canary.Environment == canary {
		c.Percent = m.Canary.Percent
	}
	return c
}

func (m Moment) side(name string, since *Moment) Side {
	e, _ := m.Environment(name)
	side := Side{Environment: name, Versions: []string{}, Objects: m.Objects[name], Crashes: len(e.Crashed), paused: m.Paused[name]}
	for _, i := range e.Instances {
		if !atWork(m.Snapshot, name, i) {
			continue
		}
		if side.Instances++; !slices.Contains(side.Versions, i.Version) {
			side.Versions = append(side.Versions, i.Version)
		}
		if i.Stuck != "" {
			side.Stuck++
		}
		if i.Work == nil {
			continue
		}
		counts := i.Work.Recent
		if since != nil {
			counts = i.Work.Total.Minus(since.total(name, i.ID))
		}
		r := ratesOf(counts, counts.Milliseconds)
		side.Rates = Rates{rounded(side.Reconciles + r.Reconciles), rounded(side.Errors + r.Errors), rounded(side.Writes + r.Writes), rounded(side.Conflicts + r.Conflicts)}
		side.counts, side.total = side.counts.Plus(counts), side.total.Plus(i.Work.Total)
		side.Failing, side.Wars = side.Failing+i.Work.Failing, side.Wars+i.Work.Wars
	}
	side.WritesPerObject = rounded(ratio(60*side.Writes, side.Objects))
	return side
}

// total is zero for an instance that had not started.
func (m Moment) total(environment, id string) sharding.Counts {
	for name, i := range m.Instances() {
		if name == environment && i.ID == id && i.Work != nil {
			return i.Work.Total
		}
	}
	return sharding.Counts{}
}

// canaryProblems says why a canary that is asked for gets no objects, if it does not.
func canaryProblems(s *cluster.Snapshot) []Problem {
	asked := s.Canary
	e, _ := s.Environment(asked.Environment)
	why := "an instance of it, or of the default environment, runs a release of envshard that is too old for a canary"
	switch {
	case s.UnreadableCanary != nil:
		return []Problem{{Reason: UnreadableLease, Message: fmt.Sprintf(`No canary gets any object: %v. Correct it, or replace it with "envshard canary".`, s.UnreadableCanary)}}
	case asked.Percent == 0 || s.View("").Canary() == asked:
		return nil
	case asked.Environment == s.Operator.DefaultEnvironment:
		why = "it is the default environment"
	case e.Presence != sharding.Staffed:
		why = "it has no working instance"
	}
	return []Problem{{Reason: IdleCanary, Message: fmt.Sprintf(
		`The canary %q asks for %d%% of the objects and gets none, because %s. It gets them all at once when that changes, unless you run "envshard canary %s --abort".`,
		asked.Environment, asked.Percent, why, asked.Environment)}}
}
