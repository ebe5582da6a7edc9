// Package drain moves a replica's partitions to its peers, and leaves it running.
package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
)

// A Replica is an instance, and where it was found.
type Replica struct {
	instance roster.Instance
	// environment has only its live instances.
	environment roster.Environment
	observer    *cluster.Observer
	term        cluster.Reporter
	name        string
}

func (r Replica) String() string { return r.name }

// Drain asks the replica to give up its partitions, provided that a peer can take them.
func (r Replica) Drain(ctx context.Context) error {
	if !slices.ContainsFunc(r.environment.Instances, func(peer roster.Instance) bool {
		return peer.ID != r.instance.ID && peer.Role == format.Working && !peer.Drained && peer.Stuck == ""
	}) {
		return fmt.Errorf("no other instance could take the objects of %s. Start one first", r.name)
	}
	return r.observer.Drain(ctx, r.environment.Name, r.instance.ID, true)
}

// Undo gives the replica a share again.
func (r Replica) Undo(ctx context.Context) error {
	return r.observer.Drain(ctx, r.environment.Name, r.instance.ID, false)
}

// TellOfLongReconciles names those that had run for long when the replica was found.
func (r Replica) TellOfLongReconciles() { r.tellOfWait(report.LongReconciles(r.instance)) }

func (r Replica) tellOfWait(reconciles []string) {
	if len(reconciles) > 0 {
		r.term.Notef("The drain waits, because %s.", strings.Join(reconciles, ", and "))
	}
}

// Find finds the one live instance that has an identity, or runs on a host.
func Find(ctx context.Context, f target.Finder, typed string) (Replica, error) {
	name := strings.ToLower(strings.TrimSpace(typed))
	name = name[strings.LastIndex(name, "/")+1:] // As in "pod/NAME".
	operators, err := f.Connection.Operators(ctx, f.Operator, f.LeaseNamespace)
	if err != nil {
		return Replica{}, err
	}
	named := func(i roster.Instance) bool {
		return i.Role == format.Working && (i.ID == name || (name != "" && strings.EqualFold(i.Host, name)))
	}
	var found []Replica
	var names []string
	for _, operator := range operators {
		observer, err := f.Connection.Observe(ctx, operator)
		if err != nil {
			return Replica{}, err
		}
		snapshot, err := observer.Settle(ctx, func(s *cluster.Snapshot) bool {
			return !slices.ContainsFunc(s.Environments, func(e roster.Environment) bool { return slices.ContainsFunc(e.Instances, named) })
		})
		if err != nil {
			return Replica{}, err
		}
		for _, e := range snapshot.Environments {
			e.Instances = slices.DeleteFunc(slices.Clone(e.Instances), func(i roster.Instance) bool { return snapshot.Liveness(e.Name, i) != cluster.Live })
			for _, i := range e.Instances {
				if named(i) {
					r := Replica{i, e, observer, f.Connection.Reporter(), fmt.Sprintf("instance %s of %q", i.ID, e.Name)}
					found, names = append(found, r), append(names, fmt.Sprintf("%s (%s)", r.name, operator))
				}
			}
		}
	}
	switch len(found) {
	case 0:
		return Replica{}, fmt.Errorf("no working instance has the identity or the pod %q. \"%s status\" lists them", typed, f.Invocation.Name())
	case 1:
		return found[0], nil
	default:
		return Replica{}, fmt.Errorf("%q could be %s. Give its identity, or --operator and --lease-namespace", typed, strings.Join(names, " or "))
	}
}

// AwaitEmpty returns once the replica has no partition, and names the reconciles that it waits for.
func (r Replica) AwaitEmpty(ctx context.Context, timeout time.Duration) error {
	defer r.term.EndProgress()
	deadline, noted := time.Now().Add(timeout), false
	return cluster.Poll(ctx, func() (bool, error) {
		snapshot, err := r.observer.Snapshot()
		if err != nil {
			return false, err
		}
		e, _ := snapshot.Environment(r.environment.Name)
		at := slices.IndexFunc(e.Instances, func(i roster.Instance) bool { return i.ID == r.instance.ID })
		if at < 0 {
			return false, errors.New("the instance has stopped")
		}
		left := e.Instances[at].Partitions.Len() + e.Instances[at].Draining.Len()
		long := report.LongReconciles(e.Instances[at])
		switch {
		case left == 0:
			return true, nil
		case time.Now().After(deadline):
			return false, fmt.Errorf("%s still has %s after %s. The drain goes on: each moves once no reconcile runs in it%s",
				r.name, terminal.Count(left, "partition"), terminal.Duration(timeout), strings.Join(append([]string{""}, long...), ", and "))
		case len(long) > 0 && !noted:
			r.tellOfWait(long)
			noted = true
		}
		r.term.Progressf("Waiting for %s to move", terminal.Count(left, "partition"))
		return false, nil
	})
}
