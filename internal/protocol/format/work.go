package format

import (
	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/internal/unwell"
)

// This file has what an instance's Lease says for people and tools, and for the leader that judges a canary.

// Work is what an instance's sharded controllers have been doing.
type Work struct {
	// Objects counts those that it has claimed. Of these, Failing have had nothing but
	// failed reconciles for a quarter of a lease duration or more.
	Objects int `json:"objects,omitempty"`
	Failing int `json:"failing,omitempty"`
	// Queue counts the requests that wait for a worker, and Wars the write wars that go on.
	Queue int `json:"queue,omitempty"`
	Wars  int `json:"wars,omitempty"`
	// Total is since the process started, and Recent of the last lease duration.
	Total  Counts `json:"total"`
	Recent Counts `json:"recent"`
	// Busiest are the few objects whose recent reconciles took the most time.
	Busiest []ObjectCounts `json:"busiest,omitempty"`
	// Conflicted are a few of the objects whose writes mostly get a 409. MoreConflicted counts the rest.
	Conflicted     []ObjectCounts `json:"conflicted,omitempty"`
	MoreConflicted int            `json:"moreConflicted,omitempty"`
	// Survey is zero unless the instance's environment takes part in a rollout.
	Survey rollout.Survey `json:"survey,omitzero"`
}

// Counts say what happened in some time.
type Counts struct {
	// Milliseconds is that time. For an object it is how long its reconciles took.
	Milliseconds int64 `json:"ms,omitempty"`
	Reconciles   int64 `json:"reconciles,omitempty"`
	Errors       int64 `json:"errors,omitempty"`
	// NewErrors leaves out the retries that failed again, and what is no fault of the
	// code: conflicts, and reconciles that were cancelled.
	NewErrors int64 `json:"newErrors,omitempty"`
	// Writes are those that reconciles sent. Conflicts are the ones that got a 409.
	Writes    int64 `json:"writes,omitempty"`
	Conflicts int64 `json:"conflicts,omitempty"`
}

// Plus returns the sum of two Counts.
func (c Counts) Plus(other Counts) Counts { return c.add(other, 1) }

// Minus returns what has been counted since an earlier total.
func (c Counts) Minus(earlier Counts) Counts { return c.add(earlier, -1) }

func (c Counts) add(o Counts, sign int64) Counts {
	return Counts{
		c.Milliseconds + sign*o.Milliseconds, c.Reconciles + sign*o.Reconciles, c.Errors + sign*o.Errors,
		c.NewErrors + sign*o.NewErrors, c.Writes + sign*o.Writes, c.Conflicts + sign*o.Conflicts,
	}
}

// ObjectCounts are those of one object. Kind is empty for a key that names no object.
type ObjectCounts struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	Counts
	// Trigger is the chief one of its latest reconcile. Only [Work.Busiest] has it.
	Trigger Trigger `json:"trigger,omitzero"`
}

// A Trigger is why a reconcile ran.
type Trigger struct {
	// Reason is as on the reconcile's span, such as "timer" or "child changed".
	Reason string `json:"reason"`
	// Inferred says that the reason is deduced, and was not seen.
	Inferred bool `json:"inferred,omitempty"`
	// Kind, Namespace and Name are those of the object that a watch showed, if one did.
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

// Health is what an instance says of its controllers.
type Health struct {
	// Stuck names a controller whose workers are all blocked, if there is one.
	Stuck string `json:"stuck,omitempty"`
	// Utilization is the percentage of the time for which the busiest controller's workers were busy.
	Utilization int `json:"utilization,omitempty"`
	// Work is nil until the instance has measured it. It never changes once it is reported.
	Work *Work `json:"work,omitempty"`
	// Unwell has its objects whose reconciles fail or hang. It is nil until the instance has
	// looked, and in a release that does not. It never changes once it is reported.
	Unwell *unwell.Report `json:"unwell,omitempty"`
}

// A LoadReport says how busy an instance's partitions kept it in the last lease duration.
// It goes with the ordinary renewals.
type LoadReport struct {
	// Measured has the partitions that it had all the while. Load omits the idle ones.
	Measured Set               `json:"measured,omitzero"`
	Load     map[Partition]int `json:"load,omitempty"`
}

// A Stall says why an instance cannot work, although it is meant to. The zero value is none.
type Stall struct {
	// Reason is one word, for the label of a metric.
	Reason string `json:"reason"`
	// Message has the cause and the way out.
	Message string `json:"message"`
}

// An Impairment says what is wrong. It is stored, and shown to people.
type Impairment string
