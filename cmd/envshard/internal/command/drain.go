package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/sharding"
)

type drainOptions struct {
	undo, wait bool
	timeout    time.Duration
}

func (a *app) drainCommand() *cobra.Command {
	// By default, a move can wait five minutes for a reconcile.
	o := drainOptions{timeout: 6 * time.Minute}
	cmd := &cobra.Command{
		Use:   "drain INSTANCE",
		Short: "Move a replica's objects to its peers, and leave it running",
		Long: `Move a replica's objects to its peers, and leave it running, so that it can be
looked at in peace. Name it as status does, or by its pod. It stays empty until
--undo, until it restarts, or until no other replica is left.`,
		Example: a.example(`# Empty a replica, and give it its share again
envshard drain courier-6d5f7c9b8-x2x7k
envshard drain courier-6d5f7c9b8-x2x7k --undo`),
		ValidArgsFunction: a.completeInstances,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("name one instance or pod. \"%s status\" lists them", a.program)
			}
			return a.drain(cmd.Context(), o, args[0])
		},
	}
	cmd.Flags().BoolVar(&o.undo, "undo", false, "Give it a share again.")
	cmd.Flags().BoolVar(&o.wait, "wait", true, "Wait until it is empty.")
	durationFlag(cmd, &o.timeout, "timeout", 0, "How long to wait for that.")
	return cmd
}

// A replica is an instance, and where it was found.
type replica struct {
	sharding.Instance
	environment sharding.Environment
	observer    *cluster.Observer
	name        string
}

func (a *app) drain(ctx context.Context, o drainOptions, name string) error {
	r, err := a.findReplica(ctx, name)
	if err != nil {
		return err
	}
	if !o.undo {
		if err := r.observer.Require(ctx, []string{r.environment.Name}, "drain an instance", func(i sharding.Instance) bool { return i.CanDrain }); err != nil {
			return err
		}
		if !slices.ContainsFunc(r.environment.Instances, func(peer sharding.Instance) bool {
			return peer.ID != r.ID && peer.Role == sharding.Working && !peer.Drained && peer.Stuck == ""
		}) {
			return fmt.Errorf("no other instance could take the objects of %s. Start one first", r.name)
		}
	}
	if err := r.observer.Drain(ctx, r.environment.Name, r.ID, !o.undo); err != nil {
		return err
	}
	switch {
	case o.undo:
		a.term.Printf(terminal.Plain, "%s takes partitions again", r.name)
	case !o.wait:
		a.term.Printf(terminal.Plain, "%s is draining", r.name)
		if long := report.LongReconciles(r.Instance); len(long) > 0 {
			a.term.Notef("The drain waits, because %s.", strings.Join(long, ", and "))
		}
	default:
		if err = a.awaitEmpty(ctx, r, o.timeout); err == nil {
			a.term.Printf(terminal.Plain, "%s drained", r.name)
		}
	}
	return err
}

// findReplica finds the one live instance that has an identity, or runs on a host.
func (a *app) findReplica(ctx context.Context, typed string) (replica, error) {
	name := strings.ToLower(strings.TrimSpace(typed))
	name = name[strings.LastIndex(name, "/")+1:] // As in "pod/NAME".
	connection, err := a.connect(ctx)
	if err != nil {
		return replica{}, err
	}
	operators, err := connection.Operators(ctx, a.operator, a.leaseNamespace)
	if err != nil {
		return replica{}, err
	}
	named := func(i sharding.Instance) bool {
		return i.Role == sharding.Working && (i.ID == name || (name != "" && strings.EqualFold(i.Host, name)))
	}
	var found []replica
	var names []string
	for _, operator := range operators {
		observer, err := connection.Observe(ctx, operator)
		if err != nil {
			return replica{}, err
		}
		snapshot, err := observer.Settle(ctx, func(s *cluster.Snapshot) bool {
			return !slices.ContainsFunc(s.Environments, func(e sharding.Environment) bool { return slices.ContainsFunc(e.Instances, named) })
		})
		if err != nil {
			return replica{}, err
		}
		for _, e := range snapshot.Environments {
			e.Instances = slices.DeleteFunc(slices.Clone(e.Instances), func(i sharding.Instance) bool { return snapshot.Liveness(e.Name, i) != cluster.Live })
			for _, i := range e.Instances {
				if named(i) {
					r := replica{i, e, observer, fmt.Sprintf("instance %s of %q", i.ID, e.Name)}
					found, names = append(found, r), append(names, fmt.Sprintf("%s (%s)", r.name, operator))
				}
			}
		}
	}
	switch len(found) {
	case 0:
		return replica{}, fmt.Errorf("no working instance has the identity or the pod %q. \"%s status\" lists them", typed, a.program)
	case 1:
		return found[0], nil
	default:
		return replica{}, fmt.Errorf("%q could be %s. Give its identity, or --operator and --lease-namespace", typed, strings.Join(names, " or "))
	}
}

func (a *app) awaitEmpty(ctx context.Context, r replica, timeout time.Duration) error {
	defer a.term.EndProgress()
	deadline, noted := time.Now().Add(timeout), false
	return cluster.Poll(ctx, func() (bool, error) {
		snapshot, err := r.observer.Snapshot()
		if err != nil {
			return false, err
		}
		e, _ := snapshot.Environment(r.environment.Name)
		at := slices.IndexFunc(e.Instances, func(i sharding.Instance) bool { return i.ID == r.ID })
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
			a.term.Notef("The drain waits, because %s.", strings.Join(long, ", and "))
			noted = true
		}
		a.term.Progressf("Waiting for %s to move", terminal.Count(left, "partition"))
		return false, nil
	})
}
