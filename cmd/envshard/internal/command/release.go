package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
)

type releaseOptions struct {
	selection
	writing
	yes bool
	// everything is --all without a TYPE.
	everything        bool
	kinds, finalizers []string
}

func (a *app) releaseCommand() *cobra.Command {
	var o releaseOptions
	cmd := &cobra.Command{
		Use:   "release (TYPE/NAME... | [TYPE] -l SELECTOR | --all) --lease-namespace NAMESPACE",
		Short: "Free objects from an operator that has been uninstalled, or has dropped their kind",
		Long: `Take an operator's claims, labels and finalizers off objects. Their cleanup will
never run. With --all, do so in every namespace, and remove the operator's Leases.

It lists what it will do and asks first, and refuses while an instance is alive,
unless the operator no longer has the objects' kind.`,
		Example: a.example(`# After uninstalling courier
envshard release --all --lease-namespace courier-system

# The same, if its Leases were deleted with their namespace
envshard release --all --lease-namespace courier-system --operator courier --kind tokens,exports`),
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     a.completeObjects,
		RunE:                  func(cmd *cobra.Command, args []string) error { return a.release(cmd.Context(), &o, args) },
	}
	o.selection.bind(cmd)
	o.writing.bind(cmd)
	cmd.Flags().Lookup("all").Usage = "Without a TYPE, release every object and remove the Leases. With --namespace, only the objects there."
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "Do not ask.")
	cmd.Flags().StringSliceVar(&o.kinds, "kind", nil, "With --all, a kind that no Lease names any more.")
	cmd.Flags().StringSliceVar(&o.finalizers, "finalizer", nil, "A finalizer of the operator's that no Lease names any more.")
	return cmd
}

func (a *app) release(ctx context.Context, o *releaseOptions, args []string) error {
	o.everything = o.all && len(args) == 0 && o.selector == ""
	t, err := a.findToRelease(ctx, o, args)
	if err != nil {
		return err
	}
	observer, err := t.connection.Observe(ctx, t.operator)
	if err != nil {
		return err
	}
	obstacle := func(s *cluster.Snapshot) error {
		if !o.everything && !slices.ContainsFunc(t.objects, func(object cluster.Object) bool { return !s.Abandoned(object.Kind) }) {
			return nil
		}
		return nobodyAlive(s)
	}
	snapshot, err := awaitFree(ctx, observer, obstacle)
	if err != nil {
		return err
	}
	// An instance on its way out may have written since the objects were read.
	if t.objects, err = newReader(t.connection).read(ctx, t.scopes); err != nil {
		return err
	}
	plan, err := planRelease(snapshot, t.objects, o.everything)
	if err != nil {
		return err
	}
	if plan.obstacle = obstacle; o.everything && o.namespace == "" {
		plan.leases = snapshot.Leases()
	}
	a.describeRelease(plan)
	if len(plan.objects)+len(plan.leases) > 0 && !o.yes && !o.dry() {
		if !a.term.Confirm(ctx, "Go ahead?") {
			return errors.New("nothing was released. Answer y, or pass --yes")
		}
		if _, err := awaitFree(ctx, observer, obstacle); err != nil {
			return err
		}
	}
	changes, err := plan.carryOut(ctx, t.connection, observer, o.dryRun)
	return errors.Join(err, o.print(a.term, t.operator, changes))
}

func (a *app) findToRelease(ctx context.Context, o *releaseOptions, args []string) (t target, err error) {
	if err := a.cleanNames(); err != nil {
		return t, err
	}
	switch {
	case a.leaseNamespace == "":
		return t, errors.New("release needs --lease-namespace: the Leases say which finalizers to remove, and anybody may create a Lease")
	case o.everything && !o.allNamespaces:
		o.namespace = *a.kube.Namespace
	case !o.everything:
		if err := o.parse(args); err != nil {
			return t, err
		}
	}
	if t.connection, err = a.connect(ctx); err != nil {
		return t, err
	}
	kinds := o.kinds
	if !o.everything {
		if err := a.locate(&o.selection); err != nil {
			return t, err
		}
	}
	for _, r := range o.refs {
		// A namespace stands for the objects in it, and says nothing of the operator's kinds.
		if !r.isNamespace() {
			kinds = append(kinds, r.typed)
		}
	}
	operators, err := a.describedOperators(ctx, t.connection, kinds)
	if err != nil {
		return t, err
	}
	for i := range operators {
		for _, name := range o.finalizers {
			if keys, name := &operators[i].Keys, strings.TrimSpace(name); name != "" && !keys.OwnsFinalizer(name) {
				keys.FormerFinalizers = append(keys.FormerFinalizers, name)
			}
		}
	}
	if !o.everything {
		if t, err = a.choose(ctx, t.connection, operators, &o.selection); err != nil {
			return t, err
		}
		return t, t.nonEmpty()
	}
	if len(operators) > 1 {
		return t, ambiguous(operators)
	}
	t.operator = operators[0]
	for _, scope := range o.scopes(t.operator.Kinds) {
		// A kind whose CRD has gone has no objects left.
		_, err := a.kind(cluster.Resource(scope.Kind).String())
		if _, gone := errors.AsType[unknownType](err); !gone && (scope.Kind.Namespaced || o.namespace == "") {
			t.scopes = append(t.scopes, scope)
		}
	}
	return t, nil
}

// awaitFree returns once every Lease has been renewed or released or has run out, and
// fails as soon as there is an obstacle.
func awaitFree(ctx context.Context, observer *cluster.Observer, obstacle func(*cluster.Snapshot) error) (*cluster.Snapshot, error) {
	snapshot, err := observer.Settle(ctx, func(s *cluster.Snapshot) bool { return obstacle(s) != nil })
	if err != nil {
		return nil, err
	}
	return snapshot, obstacle(snapshot)
}

func nobodyAlive(s *cluster.Snapshot) error {
	for environment, instance := range s.Instances() {
		if s.Liveness(environment, instance) == cluster.Live {
			return fmt.Errorf("%s is still running: the instance %s of %q is alive on the host %.64q. Stop every instance and every borrow first, or let the operator clean up by deleting the objects",
				s.Operator.Name, instance.ID, environment, instance.Host)
		}
	}
	return nil
}
