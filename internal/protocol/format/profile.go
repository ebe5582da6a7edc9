package format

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

// Is reports whether two kinds are the same, whatever their versions.
func (k Kind) Is(other Kind) bool { return k.Group == other.Group && k.Kind == other.Kind }
