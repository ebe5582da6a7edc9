package sharding

import (
	"slices"

	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/lease"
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

// maxCrashes is how many crashes a Roster remembers, and so how many a Lease lists.
const maxCrashes = 16

// A crash is an instance whose Lease was revoked while it said that it was working.
type crash struct {
	Reference
	at lease.Instant
}

// noteCrash takes each new version of an instance's Lease. One that stops in order says
// first that it is leaving.
func (r *Roster) noteCrash(e *environment, i *instance, last, next lease.Record, now lease.Instant) {
	if last.Holder != "" && next.Holder == "" && i.record.Role == Working {
		r.crashes = append(r.crashes[max(0, len(r.crashes)+1-maxCrashes):], crash{Reference{e.name, i.id}, now})
	}
}

// recentCrashes returns ENV/ID for each crash that the roster has seen and still counts. A
// crashed instance's Lease is soon deleted, so every instance lists these in its own.
func (r *Roster) recentCrashes(now lease.Instant) (crashed []string) {
	for _, c := range r.crashes {
		if now.AtLeast(c.at) < crashMemory*r.fallback {
			crashed = append(crashed, c.String())
		}
	}
	return crashed
}

// crashed returns the instances of an environment that are dead, or that anybody has lately seen crash.
func (r *Roster) crashed(e *environment, now lease.Instant) (ids []string) {
	seen := r.recentCrashes(now)
	for _, other := range r.environments {
		for _, witness := range other.instances {
			if witness.State(now) == lease.Live {
				seen = append(seen, witness.record.Crashed...)
			}
		}
	}
	for _, text := range seen {
		if c, ok := ParseReference(text); ok && c.Environment == e.name {
			ids = append(ids, c.Token)
		}
	}
	for _, i := range e.instances {
		if i.record.Role == Working && i.State(now) == lease.Dead {
			ids = append(ids, i.id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
