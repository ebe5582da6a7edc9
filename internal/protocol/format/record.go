package format

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/rollout"
)

// Version is the version of the JSON in Leases. A release may add a field that
// an older one can safely drop; anything else needs a new number.
const Version = 1

// ErrNewerFormat marks a record that a later release may be able to read.
var ErrNewerFormat = errors.New("it was written by a newer release of envshard")

// Role is the part that an instance says it plays.
type Role string

const (
	// Joining has yet to hear itself on its watch. It counts for nothing.
	Joining Role = "joining"
	// Working takes partitions, and may lead.
	Working Role = "working"
	// Leaving finishes its reconciles and takes no more partitions.
	Leaving Role = "leaving"
	// Keeping only keeps its environment present, for a loan.
	Keeping Role = "keeping"
)

// An InstanceRecord is the data of an instance's Lease.
type InstanceRecord struct {
	Format  int    `json:"format"`
	Renewal uint64 `json:"renewal"`
	Role    Role   `json:"role"`
	// Term is the one whose tables the acknowledgement speaks of.
	Term string `json:"term,omitempty"`
	Acknowledgement
	ByNamespace bool   `json:"byNamespace,omitempty"`
	Version     string `json:"version,omitempty"`
	Host        string `json:"host,omitempty"`
	// LoanScopes are a keeper's. They lend a new object at once, before
	// "envshard borrow" has put the loan annotation on it.
	LoanScopes []LoanScope `json:"loanScopes,omitempty"`
	// Controllers counts the sharded controllers that it runs.
	Controllers int `json:"controllers,omitempty"`
	// Can tells its release from an older one that may run beside it.
	Can []Ability `json:"can,omitempty"`
	Health
	LoadReport
	Notices
	// PausesHeard is the version of the Lease of pauses by which it goes.
	PausesHeard string `json:"pausesHeard,omitempty"`
	// Cleared are the suspects that the leader may take off its list.
	Cleared []Suspect `json:"cleared,omitempty"`
	// Crashed has ENV/ID for the instances, of any environment, that it has lately seen crash.
	Crashed []string `json:"crashed,omitempty"`
	// Build identifies its binary. An older release does not say.
	Build string `json:"build,omitempty"`
	// Outlived are identities that its process had before. Others took their end for a crash.
	Outlived []string `json:"outlived,omitempty"`
	// Offer is the plan in its flags, if it is a canary that brings one.
	Offer rollout.Plan `json:"offer,omitzero"`
	// Reserved has the keys of the objects that it works on without a claim, with spaces between.
	Reserved string `json:"reserved,omitempty"`
	// Impaired is empty while its way to the API server is good.
	Impaired Impairment `json:"impaired,omitempty"`
	Stall    Stall      `json:"stall,omitzero"`
}

// An Ability is something that this release can do, and the one before it cannot.
type Ability string

const (
	// CanPauseAll honours the pauses of namespaces and of the whole operator.
	CanPauseAll Ability = "pause-all"
	// CanPutBack restores marks that a write has erased, and leaves the partition label in a handover.
	CanPutBack Ability = "put-back"
	// CanReserve keeps away from the objects that other environments have reserved.
	CanReserve Ability = "reserve"
	// CanRollOut honours a canary's build and scope, surveys its objects, and as a leader carries out the plan.
	CanRollOut Ability = "rollout"
)

// Abilities returns what every instance's Lease lists. This release reads only the named
// ones. The release before it reads the others: beside a peer that lacked them it would
// stop balancing load, cancel reconciles for a move, and take a canary's objects back.
func Abilities() []Ability {
	return []Ability{"partial-drains", "pause", CanPauseAll, "drain", "load", CanReserve, "canary", CanRollOut, CanPutBack}
}

// Validate says what is wrong with the record.
func (r InstanceRecord) Validate() error {
	switch r.Role {
	case Joining, Working, Leaving, Keeping:
		return nil
	}
	return fmt.Errorf("the role %s is unknown", Quote(string(r.Role)))
}

// An EnvironmentRecord is the data of an environment's Lease.
type EnvironmentRecord struct {
	Format int `json:"format"`
	// Term is empty from the end of one term until the start of the next.
	Term string `json:"term,omitempty"`
	// Ended are the latest terms that were ended after every instance in
	// their table had stopped. Their claims are void at once.
	Ended []string `json:"ended,omitempty"`
	// Takeovers counts the terms ended since the environment was last steady.
	Takeovers int     `json:"takeovers,omitempty"`
	Table     Table   `json:"table"`
	Profile   Profile `json:"profile"`
	// Drained are the instances that somebody has asked to have no partitions.
	Drained  []string  `json:"drained,omitempty"`
	Suspects []Suspect `json:"suspects,omitempty"`
}

// Validate says what is wrong with the record.
func (r EnvironmentRecord) Validate() error {
	if r.Term != "" && (!IsLabel(r.Term) || NamespaceHashOf(r.Term) == "") {
		return fmt.Errorf("%s is not a term", Quote(r.Term))
	}
	return r.Table.Validate()
}

// A Record is the data of any of an operator's Leases.
type Record interface {
	InstanceRecord | EnvironmentRecord | CanaryRecord | PausesRecord
	Validate() error
	formatVersion() int
}

func (r InstanceRecord) formatVersion() int    { return r.Format }
func (r EnvironmentRecord) formatVersion() int { return r.Format }

// Decode returns the zero record with any error.
func Decode[R Record](data string) (R, error) {
	var decoded, none R
	err := json.Unmarshal([]byte(data), &decoded)
	header := struct {
		Format int `json:"format"`
	}{decoded.formatVersion()}
	if err == nil {
		err = decoded.Validate()
	} else {
		// A newer format may give any other field another type, so read it by itself.
		_ = json.Unmarshal([]byte(data), &header)
	}
	switch {
	case header.Format > Version:
		return none, fmt.Errorf("%w, in format %d", ErrNewerFormat, header.Format)
	case err != nil:
		return none, fmt.Errorf("its record is malformed: %w", err)
	case header.Format < 1:
		return none, errors.New("its record has no format")
	}
	return decoded, nil
}

// Encode returns a record as a Lease stores it.
func Encode[R Record](r R) string {
	data, _ := json.Marshal(r) // No field of a record can fail to marshal.
	return string(data)
}

// A LoanScope is a set of objects that a keeper borrows without naming them.
// It is in the keeper's Lease, so it covers an object from the moment of its
// creation. An annotation would come after production's first reconcile.
//
// Each field that is set narrows the scope.
type LoanScope struct {
	Kind      metav1.GroupKind `json:"kind,omitzero"`
	Namespace string           `json:"namespace,omitempty"`
	// Selector is a label selector. One that cannot be parsed matches nothing.
	Selector string `json:"selector,omitempty"`
}

// BuildID names the instance's binary, as a canary's record does.
func (r *InstanceRecord) BuildID() string { return rollout.BuildOf(r.Build, r.Version) }

// MaxLeaseDuration is the longest duration that an instance may have, and so
// the longest that anybody waits for one.
const MaxLeaseDuration = 10 * time.Minute
