package format

import (
	"fmt"
	"slices"
)

// A Table says which instance of an environment has which partitions.
type Table struct {
	// Sequence grows with every change to Assignments.
	Sequence uint64 `json:"sequence"`
	// Invariant: no partition is in two assignments, or twice in one.
	Assignments []Assignment `json:"seats,omitempty"`
}

// An Assignment is one instance's share of the partitions, stored as a "seat". It
// leaves the table only once that instance's Lease is free.
type Assignment struct {
	ID string `json:"id"`
	// LeaseSeconds lets an observer wait out a Lease that it never saw.
	LeaseSeconds int32 `json:"leaseSeconds"`
	Partitions   Set   `json:"partitions"`
	// Draining are the partitions that it must give up. Each stays its own until
	// it has acknowledged that one, under the table DrainAt or a later one.
	Draining Set    `json:"draining,omitzero"`
	DrainAt  uint64 `json:"drainAt,omitempty"`
}

// AssignmentOf returns an instance's assignment, and whether it has one.
func (t Table) AssignmentOf(id string) (Assignment, bool) {
	if i := slices.IndexFunc(t.Assignments, func(s Assignment) bool { return s.ID == id }); i >= 0 {
		return t.Assignments[i], true
	}
	return Assignment{}, false
}

// Validate refuses a table that could give a partition two owners.
func (t Table) Validate() error {
	if t.Sequence >= 1<<62 {
		return fmt.Errorf("the sequence number %d leaves no room to count on", t.Sequence)
	}
	var taken Set
	for i, s := range t.Assignments {
		if _, twice := (Table{Assignments: t.Assignments[:i]}).AssignmentOf(s.ID); twice || !IsLabel(s.ID) {
			return fmt.Errorf("the identity %s is repeated or invalid", Quote(s.ID))
		}
		all := taken.Union(s.Partitions).Union(s.Draining)
		if all.Len() != taken.Len()+s.Partitions.Len()+s.Draining.Len() {
			return fmt.Errorf("a partition of %s is listed twice", s.ID)
		}
		if s.DrainAt > t.Sequence {
			return fmt.Errorf("%s drains at a sequence number yet to come", s.ID)
		}
		taken = all
	}
	return nil
}

// An Acknowledgement tells the leader how far an instance has got with the
// partitions that it must give up. The numbers are sequence numbers of tables.
type Acknowledgement struct {
	// Applied is the last table under which nothing runs in any of them.
	Applied uint64 `json:"applied,omitempty"`
	// Under the table Seen, nothing runs in any of them except those in Busy. Both
	// are zero unless a drain is under way.
	Seen uint64 `json:"seen,omitempty"`
	Busy Set    `json:"busy,omitzero"`
}

// Remaining returns the partitions that an instance must give up and may still be
// working in. What was said of a table before DrainAt counts for nothing: the
// instance did not know of this drain then.
func (a Acknowledgement) Remaining(s Assignment) Set {
	switch {
	case a.Applied >= s.DrainAt:
		return Set{}
	case a.Seen >= s.DrainAt:
		return s.Draining.Without(a.Busy.Complement())
	default:
		return s.Draining
	}
}
