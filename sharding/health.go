package sharding

import (
	"fmt"
	"math"
	"slices"
	"time"

	"envshard.dev/envshard/internal/unwell"
	"envshard.dev/envshard/lease"
)

// This file decides which instances are fit to have partitions.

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

// Report sets the health that the member's Lease shows. It goes with the next renewal,
// and only a change of Stuck brings that forward.
func (m *Member) Report(health Health) {
	if m.health.Swap(&health).Stuck != health.Stuck {
		m.gate.wakeMember()
	}
}

// A fitness orders the instances, best first. Only the best that an environment
// has get partitions, so the last one that works keeps everything.
type fitness int

const (
	fit fitness = iota
	onProbation
	// lacking has run fewer controllers than a peer for a while, as when only the leader sets some up.
	// Their objects would wait in its partitions.
	lacking
	drained
	stuck
	// unable is joining, leaving or dead, or partitions in another way.
	unable
)

func (m *Member) fitness(i *instance, byNamespace bool, now lease.Instant) fitness {
	switch e := m.ownEnvironment(); {
	case i.death != nil || i.State(now) != lease.Live || i.record.Role != Working || i.record.ByNamespace != byNamespace:
		return unable
	case i.record.Stuck != "":
		return stuck
	case slices.Contains(e.record.Drained, i.id):
		return drained
	case i.lackingSince != nil && now.AtLeast(*i.lackingSince) >= m.config.LeaseDuration:
		return lacking
	case !e.inTable(i) && m.probation.covers(i, m.config.LeaseDuration, now):
		return onProbation
	default:
		return fit
	}
}

// noteLacking times the instances that run fewer controllers than a peer of the same version.
func (e *environment) noteLacking(now lease.Instant) {
	for _, i := range e.instances {
		hasMore := func(peer *instance) bool {
			return peer.record.Controllers > i.record.Controllers && peer.record.Build == i.record.Build && peer.record.Version == i.record.Version &&
				peer.record.Role == Working && peer.State(now) == lease.Live
		}
		if !slices.ContainsFunc(e.instances, hasMore) {
			i.lackingSince = nil
		} else if i.lackingSince == nil {
			i.lackingSince = new(now)
		}
	}
}

// candidates returns the planner's input: the instances whose Lease is not free.
func (m *Member) candidates(byNamespace bool, now lease.Instant) []candidate {
	e, best := m.ownEnvironment(), stuck
	e.noteLacking(now)
	for _, i := range e.instances {
		best = min(best, m.fitness(i, byNamespace, now))
	}
	candidates := make([]candidate, 0, len(e.instances))
	for _, i := range e.instances {
		if i.State(now) == lease.Free {
			continue
		}
		record, _ := i.Record()
		c := candidate{
			id: i.id, leaseSeconds: int32((record.Duration + time.Second - 1) / time.Second),
			eligible: m.fitness(i, byNamespace, now) == best, ack: i.acknowledged(e.record.Term),
		}
		if i.death != nil {
			// A crash note acknowledges every table to come.
			c.ack = acknowledgement{Seen: math.MaxUint64, Busy: i.death.busy}
		}
		candidates = append(candidates, c)
	}
	return candidates
}

// Drain returns the write that takes an instance's partitions away while it keeps
// running, or that undoes this. It lasts for as long as the instance has its identity.
func (r *Roster) Drain(environment, id string, drain bool) (lease.Request, error) {
	e := r.environment(environment)
	if e == nil || (drain && e.instance(id) == nil) || e.record.Term == "" {
		return lease.Request{}, fmt.Errorf("%s has no working instance %s", quote(environment), quote(id))
	}
	next := e.record
	if next.Drained = slices.DeleteFunc(slices.Clone(next.Drained), func(other string) bool { return other == id }); drain {
		next.Drained = append(next.Drained, id)
	}
	return lease.Request{Record: e.rewritten(e.lease.Holder, next)}, nil
}
