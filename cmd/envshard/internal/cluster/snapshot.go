package cluster

import (
	"iter"
	"maps"
	"slices"
	"time"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/lease"
)

// A Snapshot is an operator's Leases at one moment.
type Snapshot struct {
	Operator     Operator
	Environments []roster.Environment
	Now          lease.Instant
	// Canary is the one that is asked for, in effect or not. It is zero if there is
	// none, or if UnreadableCanary says what is wrong with its Lease.
	Canary           format.Canary
	UnreadableCanary error
	// Pauses are those of namespaces and of the whole operator, also any that have run out.
	Pauses           format.Pauses
	UnreadablePauses error
	pausesVersion    string
	serverTime       time.Time

	views   map[string]*decision.View
	figures map[string]rollout.Environment
	first   map[string]string
	records map[string]lease.Record
}

// Snapshot returns what the observer knows now, or why it knows nothing.
func (o *Observer) Snapshot() (*Snapshot, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failure != nil {
		return nil, o.failure
	}
	now := o.clock()
	s := &Snapshot{
		Operator: o.operator, Environments: o.roster.Environments(now), Now: now, serverTime: o.serverTime(),
		views: map[string]*decision.View{"": decision.NewView(o.roster, o.operator.DefaultEnvironment, o.operator.Profile, now)},
		first: o.first, records: maps.Clone(o.records), figures: map[string]rollout.Environment{},
	}
	s.Canary, s.UnreadableCanary = o.roster.Canary()
	s.Pauses, s.pausesVersion, s.UnreadablePauses = o.roster.Pauses()
	for _, e := range s.Environments {
		s.views[e.Name], s.figures[e.Name] = decision.NewView(o.roster, e.Name, o.operator.Profile, now), o.roster.Figures(e.Name, now)
	}
	return s, nil
}

// View returns what an environment sees, or for one that has no Lease, what
// the default environment does.
func (s *Snapshot) View(environment string) *decision.View {
	if view, ok := s.views[environment]; ok {
		return view
	}
	return s.views[""]
}

// Environment returns the environment of that name, if it has any Lease.
func (s *Snapshot) Environment(name string) (roster.Environment, bool) {
	if i := slices.IndexFunc(s.Environments, func(e roster.Environment) bool { return e.Name == name }); i >= 0 {
		return s.Environments[i], true
	}
	return roster.Environment{}, false
}

// Instances yields every instance and keeper, after its environment's name.
func (s *Snapshot) Instances() iter.Seq2[string, roster.Instance] {
	return func(yield func(string, roster.Instance) bool) {
		for _, e := range s.Environments {
			for _, instance := range e.Instances {
				if !yield(e.Name, instance) {
					return
				}
			}
		}
	}
}

// Liveness is what a watch that began a moment ago can say of an instance.
type Liveness string

// The values of Liveness.
const (
	// Live was seen to renew its Lease.
	Live Liveness = "live"
	// Unconfirmed has not renewed yet, and still has time to.
	Unconfirmed Liveness = "unconfirmed"
	// Dead let its duration pass.
	Dead Liveness = "dead"
	// Stopped released its Lease, or had it revoked.
	Stopped Liveness = "stopped"
)

// Liveness judges an instance of an environment.
func (s *Snapshot) Liveness(environment string, instance roster.Instance) Liveness {
	switch record := s.record(environment, instance); {
	case instance.State == liveness.Free:
		return Stopped
	case instance.State == liveness.Dead:
		return Dead
	case instance.State == liveness.Vanished, record.Version == s.first[record.Name]:
		return Unconfirmed
	default:
		return Live
	}
}

func (s *Snapshot) record(environment string, instance roster.Instance) lease.Record {
	return s.records[s.Operator.Name+"."+environment+"."+instance.ID]
}

// Leases returns the Leases, sorted by name.
func (s *Snapshot) Leases() []lease.Record {
	var records []lease.Record
	for _, name := range slices.Sorted(maps.Keys(s.records)) {
		records = append(records, s.records[name])
	}
	return records
}
