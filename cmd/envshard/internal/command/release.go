package command

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/release"
	"envshard.dev/envshard/cmd/envshard/internal/target"
)

type releaseOptions struct {
	target.Selection
	writing
	yes               bool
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
	selectionFlags(cmd, &o.Selection)
	o.bind(cmd)
	cmd.Flags().Lookup("all").Usage = "Without a TYPE, release every object and remove the Leases. With --namespace, only the objects there."
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "Do not ask.")
	cmd.Flags().StringSliceVar(&o.kinds, "kind", nil, "With --all, a kind that no Lease names any more.")
	cmd.Flags().StringSliceVar(&o.finalizers, "finalizer", nil, "A finalizer of the operator's that no Lease names any more.")
	return cmd
}

func (a *app) release(ctx context.Context, o *releaseOptions, args []string) error {
	if err := a.cleanNames(); err != nil {
		return err
	}
	if a.leaseNamespace == "" {
		return errors.New("release needs --lease-namespace: the Leases say which finalizers to remove, and anybody may create a Lease")
	}
	request := release.Request{Namespace: *a.kube.Namespace, Kinds: o.kinds, Finalizers: o.finalizers}
	if !o.All || len(args) > 0 || o.Selector != "" {
		if err := o.Parse(args); err != nil {
			return err
		}
		request.Selection = &o.Selection
	}
	f, err := a.connect(ctx)
	if err != nil {
		return err
	}
	plan, err := release.NewPlan(ctx, f, request)
	if err != nil {
		return err
	}
	if plan.Describe(); !plan.Empty() && !o.yes && !o.dry() {
		if !a.term.Confirm(ctx, "Go ahead?") {
			return errors.New("nothing was released. Answer y, or pass --yes")
		}
		if err := plan.CheckAgain(ctx); err != nil {
			return err
		}
	}
	changes, err := plan.CarryOut(ctx, o.dryRun)
	return errors.Join(err, o.print(a.term, plan.Operator, changes))
}
