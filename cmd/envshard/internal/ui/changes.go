package ui

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
)

const (
	// maxChanges is how many changes are kept.
	maxChanges = 12
	// mergeWithin is how soon a change must follow another of its kind to continue it.
	mergeWithin = 3 * time.Second
)

// A change is a difference between two frames. It reads: Who, Text, To.
type change struct {
	At          time.Time
	Environment string
	Who, To     badge
	Text        string
	Style       terminal.Style
	// topic is the same for the changes that can continue each other, and moved counts their partitions.
	topic string
	moved int
}

// noteChanges puts what differs from the last frame before the earlier changes, and marks the partitions that moved.
func (o *operator) noteChanges(last *operator, now time.Time) {
	o.changes = slices.Clone(o.changes)
	for _, e := range o.groups {
		before := &environment{}
		if at := slices.IndexFunc(last.groups, func(old *environment) bool { return old.Name == e.Name }); at >= 0 {
			before = last.groups[at]
		}
		for _, c := range slices.Concat(o.replicaChanges(before, e), moves(before, e, now), objectChanges(before, e)) {
			c.At, c.Environment = now, e.Name
			o.note(c)
		}
	}
	if was, is := last.snapshot.Canary, o.snapshot.Canary; was.Percent != is.Percent {
		o.note(change{At: now, Environment: cmp.Or(is.Environment, was.Environment), Text: fmt.Sprintf("The canary went from %d%% to %d%%", was.Percent, is.Percent)})
	}
	o.changes = o.changes[:min(len(o.changes), maxChanges)]
}

func (o *operator) note(c change) {
	if at := slices.IndexFunc(o.changes, func(old change) bool {
		return c.topic != "" && old.topic == c.topic && old.Environment == c.Environment && c.At.Sub(old.At) < mergeWithin
	}); at >= 0 {
		c.moved += o.changes[at].moved
		o.changes = slices.Delete(o.changes, at, at+1)
	}
	if c.moved > 0 {
		c.Text = "passed " + terminal.Count(c.moved, "partition") + " to"
	}
	o.changes = slices.Insert(o.changes, 0, c)
}

func (o *operator) replicaChanges(before, after *environment) (changes []change) {
	add := func(id string, style terminal.Style, text string) {
		if b := o.Badge(after.Name, id); b.ID != "" {
			changes = append(changes, change{Who: b, Style: style, Text: text})
		}
	}
	for _, id := range after.crashed {
		if !slices.Contains(before.crashed, id) {
			add(id, terminal.Bad, "crashed")
		}
	}
	for _, r := range before.Replicas {
		if after.replica(r.ID) == nil && !slices.Contains(after.crashed, r.ID) {
			add(r.ID, terminal.Plain, "left")
		}
	}
	for _, r := range after.Replicas {
		switch old := before.replica(r.ID); {
		case old == nil:
			add(r.ID, terminal.Good, "joined")
		case old.State == cluster.Dead && r.State == cluster.Live:
			add(r.ID, terminal.Good, "is back: it was only cut off")
		case r.Drained && !old.Drained:
			add(r.ID, terminal.Notice, "was drained")
		case old.Drained && !r.Drained:
			add(r.ID, terminal.Plain, "is no longer drained")
		case r.Stuck != "" && old.Stuck == "":
			add(r.ID, terminal.Bad, "got stuck")
		case r.Leader && !old.Leader && slices.ContainsFunc(after.Replicas, func(peer *replica) bool { return peer != r && peer.Role != format.Keeping }):
			add(r.ID, terminal.Plain, "became the leader")
		}
	}
	return changes
}

func (e *environment) replica(id string) *replica {
	if at := slices.IndexFunc(e.Replicas, func(r *replica) bool { return r.ID == id && r.Role != format.Keeping }); at >= 0 {
		return e.Replicas[at]
	}
	return nil
}

// moves returns a change for each partition that went from one instance to another, and marks its cell.
func moves(before, after *environment, now time.Time) (changes []change) {
	for p := range after.Cells {
		was, is := before.Cells[p], &after.Cells[p]
		switch is.movedAt = was.movedAt; {
		case is.Owner == nil && after.Mapped():
			is.holder = was.holder
		case is.Owner != nil && was.holder.ID != "" && was.holder.ID != is.holder.ID:
			is.movedAt = now
			changes = append(changes, change{Who: was.holder, To: is.holder, topic: was.holder.ID + " " + is.holder.ID, moved: 1})
		}
		is.Moved = now.Sub(is.movedAt) < movedFor
	}
	return changes
}

// objectChanges leaves out the default environment, whose count changes with every new object.
func objectChanges(before, after *environment) []change {
	switch {
	case before.Borrowed != after.Borrowed:
		return []change{{topic: "objects", Text: after.Name + " has " + terminal.Count(after.Borrowed, "object") + " on loan"}}
	case before.Objects != after.Objects && !after.Default && after.Borrowed == 0:
		return []change{{topic: "objects", Text: after.Name + " works on " + terminal.Count(after.Objects, "object")}}
	default:
		return nil
	}
}
