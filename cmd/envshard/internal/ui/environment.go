package ui

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
)

const (
	// These are the lengths of a map's rows, as in the style sheet. A cell that starts one has a letter.
	defaultRow, compactRow = 32, 64
	// movedFor is how long a partition is marked after it has changed hands.
	movedFor = 6 * time.Second
)

// shades has the least load of each shade but the lightest, in milliseconds of reconciles a second.
var shades = []int{1, 10, 100, 500}

// An environment is one as the overview draws it.
type environment struct {
	report.Environment
	Default  bool
	Replicas []*replica
	// Cells has one for each partition.
	Cells   [256]cell
	crashed []string
}

// A replica is a line of an environment's table.
type replica struct {
	report.Instance
	Badge  badge
	Leader bool
	Load   report.InstanceLoad
	// Silence is for how many seconds its Lease has not been renewed, once that is half of its duration.
	Silence, LeaseSeconds int
	Draining              int
}

// A cell is a partition on the map.
type cell struct {
	// Owner is nil if no instance has the partition.
	Owner *replica
	// Labelled says that the cell shows its owner's letter, which goes for the cells after it.
	Labelled, Draining bool
	Load               int
	Objects, Unwell    int
	// Moved says that it changed hands lately, which was at movedAt.
	Moved   bool
	movedAt time.Time
	// holder is the owner, or the last one while there is none.
	holder badge
}

func (o *operator) newEnvironment(status report.Environment) *environment {
	leases, _ := o.snapshot.Environment(status.Name)
	e := &environment{Environment: status, Default: status.Name == o.DefaultEnvironment, crashed: leases.Crashed}
	for _, i := range status.Instances {
		lease := leases.Instances[slices.IndexFunc(leases.Instances, func(l roster.Instance) bool { return l.ID == i.ID })]
		r := &replica{Instance: i, Badge: o.Badge(e.Name, i.ID), Leader: i.ID == status.Leader, Draining: lease.Draining.Len()}
		if at := slices.IndexFunc(o.Load.Instances, func(l report.InstanceLoad) bool { return l.Environment == e.Name && l.ID == i.ID }); at >= 0 {
			r.Load = o.Load.Instances[at]
		}
		if i.State != cluster.Dead && lease.Silence >= lease.Duration/2 {
			r.Silence, r.LeaseSeconds = int(lease.Silence.Seconds()), int(lease.Duration.Seconds())
		}
		e.Replicas = append(e.Replicas, r)
		for p := range lease.Partitions.All() {
			e.Cells[p] = cell{Owner: r, holder: r.Badge, Load: lease.Load[p]}
		}
		for p := range lease.Draining.All() {
			e.Cells[p] = cell{Owner: r, holder: r.Badge, Load: lease.Load[p], Draining: true}
		}
	}
	slices.SortStableFunc(e.Replicas, func(a, b *replica) int {
		return cmp.Or(trueFirst(a.Role != format.Keeping, b.Role != format.Keeping), cmp.Compare(a.Badge.number, b.Badge.number))
	})
	rowLength := compactRow
	if e.Default {
		rowLength = defaultRow
	}
	for p := range e.Cells {
		e.Cells[p].Labelled = p%rowLength == 0 || e.Cells[p].Owner != e.Cells[p-1].Owner
	}
	for _, r := range o.rows {
		if c := &e.Cells[r.Partition]; r.Environment == e.Name {
			if c.Objects++; r.Problem != "" {
				c.Unwell++
			}
		}
	}
	return e
}

// Mapped reports whether the environment has an instance that can have partitions.
func (e *environment) Mapped() bool {
	return slices.ContainsFunc(e.Replicas, func(r *replica) bool { return r.Role != format.Keeping })
}

// Condition is what is unusual about the owner of a cell, as the style sheet calls it.
func (c cell) Condition() string {
	switch {
	case c.Owner == nil || c.Owner.State == cluster.Dead:
		return "ownerless"
	case c.Owner.Silence > 0:
		return "silent"
	case c.Draining:
		return "draining"
	default:
		return ""
	}
}

// Shade goes from 0, for an idle partition, to the number of shades.
func (c cell) Shade() int {
	shade, _ := slices.BinarySearch(shades, c.Load+1)
	return shade
}

// Description says in words all that the cell shows.
func (c cell) Description() string {
	text := terminal.Count(c.Objects, "object")
	if c.Unwell > 0 {
		text += fmt.Sprintf(", %d with a problem", c.Unwell)
	}
	if c.Load > 0 {
		text += fmt.Sprintf(", %.1f%% of a worker", float64(c.Load)/10)
	}
	if c.Owner != nil {
		text += fmt.Sprintf(", on %s (%s)", c.Owner.Badge.Letter(), c.Owner.ID)
	}
	if condition := c.Condition(); condition != "" {
		text += ", " + condition
	}
	return text
}
