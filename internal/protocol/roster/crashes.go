package roster

import (
	"slices"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

// maxCrashes is how many crashes a Roster remembers, and so how many a Lease lists.
const maxCrashes = 16

// A crash is an instance whose Lease was revoked while it said that it was working.
type crash struct {
	format.Reference
	at lease.Instant
}

// noteCrash takes each new version of an instance's Lease. One that stops in order says
// first that it is leaving.
func (r *Roster) noteCrash(e *EnvironmentLease, i *InstanceLease, last, next lease.Record, now lease.Instant) {
	if last.Holder != "" && next.Holder == "" && i.Data.Role == format.Working {
		r.crashes = append(r.crashes[max(0, len(r.crashes)+1-maxCrashes):], crash{format.Reference{Environment: e.Name, Token: i.ID}, now})
	}
}

// RecentCrashes returns ENV/ID for each crash that the roster has seen and still counts. A
// crashed instance's Lease is soon deleted, so every instance lists these in its own.
func (r *Roster) RecentCrashes(now lease.Instant) (crashed []string) {
	for _, c := range r.crashes {
		if now.AtLeast(c.at) < CrashMemory*r.fallback {
			crashed = append(crashed, c.String())
		}
	}
	return crashed
}

// crashed returns the instances of an environment that are dead, or that anybody has lately seen crash.
func (r *Roster) crashed(e *EnvironmentLease, now lease.Instant) (ids []string) {
	seen := r.RecentCrashes(now)
	for _, other := range r.environments {
		for _, peer := range other.Instances {
			if peer.State(now) == liveness.Live {
				seen = append(seen, peer.Data.Crashed...)
			}
		}
	}
	for _, text := range seen {
		if c, ok := format.ParseReference(text); ok && c.Environment == e.Name {
			ids = append(ids, c.Token)
		}
	}
	for _, i := range e.Instances {
		if i.Data.Role == format.Working && i.State(now) == liveness.Dead {
			ids = append(ids, i.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

const (
	// StableAfter is the number of lease durations after which an instance counts as settled:
	// its crash is no longer part of a loop, and its environment no longer comes and goes.
	StableAfter = 6
	// CrashMemory is for how many lease durations a crash counts. By default
	// that is twice the kubelet's longest backoff.
	CrashMemory = 60
)
