package planner

import (
	"math"
	"slices"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// This file decides which instances are fit to have partitions.

// A fitness orders the instances, best first. Only the best that an environment
// has get partitions, so the last one that works keeps everything.
type fitness int

const (
	fit fitness = iota
	tooYoung
	// lacking has run fewer controllers than a peer for a while, as when only the leader sets some up.
	// Their objects would wait in its partitions.
	lacking
	drained
	stuck
	// unable is joining, leaving or dead, or partitions in another way.
	unable
)

// Rules are what, besides its Lease, decides whether an instance may have partitions.
type Rules struct {
	// ByNamespace is the environment's way to partition.
	ByNamespace   bool
	LeaseDuration time.Duration
	// TooYoung reports whether a newcomer has yet to show that it is in no crash loop.
	TooYoung func(*roster.InstanceLease, lease.Instant) bool
}

func (r Rules) fitness(e *roster.EnvironmentLease, i *roster.InstanceLease, now lease.Instant) fitness {
	switch {
	case i.CrashNote != nil || i.State(now) != liveness.Live || i.Data.Role != format.Working || i.Data.ByNamespace != r.ByNamespace:
		return unable
	case i.Data.Stuck != "":
		return stuck
	case slices.Contains(e.Data.Drained, i.ID):
		return drained
	case i.LackingSince != nil && now.AtLeast(*i.LackingSince) >= r.LeaseDuration:
		return lacking
	case !e.InTable(i) && r.TooYoung(i, now):
		return tooYoung
	default:
		return fit
	}
}

// noteLacking times the instances that run fewer controllers than a peer of the same version.
func noteLacking(e *roster.EnvironmentLease, now lease.Instant) {
	for _, i := range e.Instances {
		hasMore := func(peer *roster.InstanceLease) bool {
			return peer.Data.Controllers > i.Data.Controllers && peer.Data.Build == i.Data.Build && peer.Data.Version == i.Data.Version &&
				peer.Data.Role == format.Working && peer.State(now) == liveness.Live
		}
		if !slices.ContainsFunc(e.Instances, hasMore) {
			i.LackingSince = nil
		} else if i.LackingSince == nil {
			i.LackingSince = new(now)
		}
	}
}

// Candidates returns the input of [Plan]: the instances whose Lease is not free.
func Candidates(e *roster.EnvironmentLease, r Rules, now lease.Instant) []Candidate {
	best := stuck
	noteLacking(e, now)
	for _, i := range e.Instances {
		best = min(best, r.fitness(e, i, now))
	}
	candidates := make([]Candidate, 0, len(e.Instances))
	for _, i := range e.Instances {
		if i.State(now) == liveness.Free {
			continue
		}
		record, _ := i.Record()
		c := Candidate{
			ID: i.ID, LeaseSeconds: int32((record.Duration + time.Second - 1) / time.Second),
			Eligible: r.fitness(e, i, now) == best, Ack: i.Acknowledged(e.Data.Term),
		}
		if i.CrashNote != nil {
			// A crash note acknowledges every table to come.
			c.Ack = format.Acknowledgement{Seen: math.MaxUint64, Busy: i.CrashNote.Busy}
		}
		candidates = append(candidates, c)
	}
	return candidates
}
