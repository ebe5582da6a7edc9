// Package report turns Leases and objects into what the commands print. It
// does no I/O, and every verdict in it is the library's.
//
// Its JSON is the output of -o json and -o yaml: fields may be added, and never
// renamed or removed.
package report

import (
	"cmp"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Reference names an object.
type Reference struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// ReferenceTo names an object.
func ReferenceTo(o cluster.Object) Reference {
	return Reference{o.Kind.Group, o.Kind.Kind, o.Namespace, o.Name}
}

// String returns a short name for messages.
func (r Reference) String() string {
	// The key of a controller that has no kind names no object.
	object := cluster.Object{Kind: format.Kind{Kind: cmp.Or(r.Kind, "key")}}
	object.Namespace, object.Name = r.Namespace, r.Name
	return object.String()
}

// Explanations is the result for several objects.
type Explanations struct {
	Items []Explanation `json:"items"`
}

// An Explanation says whether an object is well and who works on it, or why nobody does.
type Explanation struct {
	Object Reference `json:"object"`
	// Children are the objects that were asked about, if this one is explained because it owns them.
	Children []Reference `json:"children,omitempty"`
	// Root is set for an object that follows another. The fields from Route to Owner
	// are then the root's, since the object goes where that does.
	Root           *Reference `json:"root,omitempty"`
	Operator       string     `json:"operator"`
	LeaseNamespace string     `json:"leaseNamespace"`
	Route          Route      `json:"route"`
	// Loan and Claim are the annotations as they are, be they void or not.
	Loan      string `json:"loan,omitempty"`
	Claim     string `json:"claim,omitempty"`
	Partition int    `json:"partition"`
	// Owner is nil if nobody works on the object, or if its route is not known. Doubt then says why.
	Owner            *Owner     `json:"owner"`
	Finalizers       []string   `json:"finalizers"`
	TerminatingSince *time.Time `json:"terminatingSince,omitempty"`
	// Pauses are those that hold for the object in its environment. Pause is the first, or nil.
	Pauses   []Pause       `json:"pauses,omitempty"`
	Pause    *format.Pause `json:"pause,omitempty"`
	Problems []Problem     `json:"problems"`
	Health   Health        `json:"health"`
	// Trouble is nil unless its reconciles fail or hang. It is among the problems too.
	Trouble *Trouble `json:"trouble,omitempty"`
	// Doubt says why the health of an object that is being reconciled is unknown.
	Doubt string `json:"doubt,omitempty"`
	// Notes say what would otherwise surprise, and need no action.
	Notes []string `json:"notes,omitempty"`
	// Verdict is that of the environment that it is routed to. It stays out of
	// the JSON, so that the library remains free to change its steps.
	Verdict decision.Verdict `json:"-"`
	// at is the server's time when it was judged.
	at time.Time
	// unsure says that it may be among the unwell objects that its instance has yet to name.
	unsure bool
}

// A Route says where an object is to be, and on whose word.
type Route struct {
	Value       string          `json:"value"`
	Source      decision.Source `json:"source"`
	Environment string          `json:"environment"`
}

// An Owner is the instance that reconciles an object.
type Owner struct {
	Environment string           `json:"environment"`
	Instance    string           `json:"instance"`
	State       cluster.Liveness `json:"state"`
	Host        string           `json:"host,omitempty"`
	Version     string           `json:"version,omitempty"`
}

// A Problem is something that a person should look at.
type Problem struct {
	// Reason is a [decision.Problem], the reason of a [Trouble], or one of the constants here.
	Reason string `json:"reason"`
	// Object is nil for a problem of an environment.
	Object  *Reference `json:"object,omitempty"`
	Message string     `json:"message"`
	// Fix is a command line, if one helps.
	Fix string `json:"fix,omitempty"`
}

// The reasons that only the CLI finds.
const (
	// NoOwnerYet passes by itself: a handover, a takeover or a partition move is under way.
	NoOwnerYet        = "NoOwnerYet"
	StuckDeletion     = "StuckDeletion"
	MoreUnwell        = "MoreUnwell"
	WriteWar          = "WriteWar"
	SharedEnvironment = "SharedEnvironment"
	UnevenControllers = "UnevenControllers"
	UnreadableLease   = "UnreadableLease"
	Quarantined       = "Quarantined"
	StuckInstance     = "StuckInstance"
	TwoDefaults       = "TwoDefaults"
	AbandonedKind     = "AbandonedKind"
	WriteConflicts    = "WriteConflicts"
	PauseIgnored      = "PauseIgnored"
	WithoutEnvshard   = "LeaderWithoutEnvshard"
	IdleCanary        = "IdleCanary"
)

// Moving reports whether the object is on its way to an owner.
func (e Explanation) Moving() bool {
	return e.Owner == nil && len(e.Problems) > 0 &&
		(e.Problems[0].Reason == NoOwnerYet || e.Problems[0].Reason == string(decision.MalformedClaim))
}
