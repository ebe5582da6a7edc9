package sharding

import "slices"

// A Profile describes an operator well enough for a tool to work on it.
type Profile struct {
	DefaultEnvironment string `json:"defaultEnvironment"`
	ByNamespace        bool   `json:"byNamespace,omitempty"`
	OrphanGraceSeconds int64  `json:"orphanGraceSeconds"`
	Keys               Keys   `json:"keys"`
	// Kinds are those whose objects carry a claim.
	Kinds []Kind `json:"kinds,omitempty"`
	// Controllers are those that the leader runs.
	Controllers []Controller `json:"controllers,omitempty"`
	// FormerKinds were among the Kinds of an earlier leader. Their objects may still
	// have a claim, and a finalizer that nobody is going to remove.
	FormerKinds []Kind `json:"formerKinds,omitempty"`
	// Yields says that the environment was told that it is the default, and gives way
	// to DefaultEnvironment, which was that first.
	Yields bool `json:"yields,omitempty"`
}

// A Kind is a kind of object that an operator reconciles.
type Kind struct {
	Group      string `json:"group,omitempty"`
	Version    string `json:"version"`
	Kind       string `json:"kind"`
	Resource   string `json:"resource"`
	Namespaced bool   `json:"namespaced,omitempty"`
	// Finalized says that its objects carry the operator's finalizer.
	Finalized bool `json:"finalized,omitempty"`
}

// A Controller is one of an operator's controllers, or another of its Runnables.
type Controller struct {
	Name      string    `json:"name"`
	Placement Placement `json:"placement"`
	// Kind is zero unless the controller is sharded, and its keys name objects.
	Kind Kind `json:"kind,omitzero"`
	// Root is the kind that it follows. CustomRoot says that the operator's own
	// code finds the root, and not the controller owner reference.
	Root       Kind `json:"root,omitzero"`
	CustomRoot bool `json:"customRoot,omitempty"`
}

// A Placement says which instance does a controller's work.
type Placement string

// The first three placements are sharded.
const (
	ByClaim     Placement = "claimed"
	ByRoot      Placement = "follows"
	ByPartition Placement = "unclaimed"
	OnLeader    Placement = "leader"
	Everywhere  Placement = "everywhere"
)

// Describe replaces the kinds and controllers of the member's profile. They change
// when a controller starts or stops. The slices must not be changed afterwards.
func (m *Member) Describe(kinds []Kind, controllers []Controller) {
	profile := m.config.Profile
	profile.Kinds, profile.Controllers = kinds, controllers
	m.profile.Store(&profile)
	m.gate.wakeMember()
}

// maxFormerKinds keeps the profile small for an operator whose kinds come and go.
const maxFormerKinds = 64

// succeeding returns the profile that a leader writes in place of the stored one.
func (p *Profile) succeeding(stored *Profile, defaultEnvironment string) Profile {
	next := *p
	next.DefaultEnvironment, next.Yields = defaultEnvironment, defaultEnvironment != p.DefaultEnvironment
	for _, kinds := range [][]Kind{stored.Kinds, stored.FormerKinds} {
		for _, kind := range kinds {
			current := slices.ContainsFunc(p.Kinds, func(k Kind) bool { return k.Group == kind.Group && k.Kind == kind.Kind })
			if !current && len(next.FormerKinds) < maxFormerKinds {
				next.FormerKinds = append(next.FormerKinds, kind)
			}
		}
	}
	return next
}

func (p *Profile) sameWork(other *Profile) bool {
	return slices.Equal(p.Kinds, other.Kinds) && slices.Equal(p.Controllers, other.Controllers) &&
		p.DefaultEnvironment == other.DefaultEnvironment && p.Yields == other.Yields
}

func (p *Profile) shardedControllers() (n int) {
	for _, c := range p.Controllers {
		if c.Placement != OnLeader && c.Placement != Everywhere {
			n++
		}
	}
	return n
}
