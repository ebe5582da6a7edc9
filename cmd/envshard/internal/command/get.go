package command

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/listing"
	"envshard.dev/envshard/cmd/envshard/internal/survey"
	"envshard.dev/envshard/cmd/envshard/internal/target"
)

type getOptions struct {
	target.Selection
	reading
	watch  bool
	format listing.Format
}

func (a *app) getCommand() *cobra.Command {
	o := getOptions{Selection: target.Selection{WholeTypes: true}}
	cmd := &cobra.Command{
		Use:   "get (TYPE[,TYPE...] | TYPE/NAME... | [TYPE] -l SELECTOR)",
		Short: "List objects with their environment, replica, state and health",
		Long: `List objects with their environment, replica, state and health. With -o wide, add
the pod and what is wrong.

It reads only the objects' metadata. In JSON, YAML and templates, each item has its
name and labels, and under "envshard" all that explain says.`,
		Example: a.example(`# Every Token in the cluster
envshard get tokens -A

# Follow some, with their errors
envshard get tokens -l app=billing -o wide --watch

# The names of those that keep failing
envshard get tokens -o jsonpath='{.items[?(@.envshard.health=="Failing")].metadata.name}'`),
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     a.completeObjects,
		RunE:                  func(cmd *cobra.Command, args []string) error { return a.get(cmd.Context(), &o, args) },
	}
	selectionFlags(cmd, &o.Selection)
	o.bind(cmd)
	o.format.Bind(cmd)
	completeFlag(cmd, "output", cobra.FixedCompletions(o.format.Allowed(), cobra.ShellCompDirectiveNoFileComp))
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "After the list, print each object again when it changes.")
	cmd.MarkFlagsMutuallyExclusive("watch", "sort-by")
	return cmd
}

func (a *app) get(ctx context.Context, o *getOptions, args []string) error {
	if len(args) == 0 && o.Selector == "" && !o.All {
		return errors.New("name a type, as in tokens, or an object, as in token/ci")
	}
	if err := o.Parse(args); err != nil {
		return err
	}
	printer, err := o.format.NewPrinter(a.term, o.AllNamespaces, len(o.Refs) == 0 || slices.ContainsFunc(o.Refs, func(r target.Ref) bool { return r.Type != o.Refs[0].Type }))
	if err != nil {
		return err
	}
	f, operators, err := a.findOperators(ctx)
	if err != nil {
		return err
	}
	t, inquiry, err := survey.Inquire(ctx, f, operators, &o.Selection, o.patience())
	if err != nil {
		return err
	}
	if o.watch {
		return a.watchListing(ctx, t, inquiry, printer)
	}
	if err := t.Read(ctx); err != nil {
		return err
	}
	items, err := listItems(ctx, inquiry, t.Objects)
	switch {
	case err != nil:
		return err
	case o.OfOne():
		return printer.Print(items...)
	case len(items) == 0 && printer.IsTable():
		a.term.Notef("No resources found in %s.", cmp.Or(inquiry.Namespace, "any")+" namespace")
		return nil
	default:
		return printer.PrintList(items)
	}
}

func listItems(ctx context.Context, inquiry *survey.Inquiry, objects []cluster.Object) ([]listing.Item, error) {
	answers, err := inquiry.Explain(ctx, objects)
	items := make([]listing.Item, len(answers))
	for i, answer := range answers {
		items[i] = listing.NewItem(objects[i], answer.Explanation)
	}
	return items, err
}

// watchListing prints each item, and again whenever its row changes. An interrupt is its normal end.
func (a *app) watchListing(ctx context.Context, t target.Target, inquiry *survey.Inquiry, printer *listing.Printer) error {
	mirror := t.Connection.NewMirror()
	if err := mirror.Add(ctx, t.Scopes...); err != nil {
		return err
	}
	mirror.Follow(ctx)
	var shown map[types.UID]listing.Item
	for cutOff := false; ; {
		items, err := listItems(ctx, inquiry, mirror.Objects(t.Kinds()...))
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && shown == nil:
			return err
		case err != nil && !cutOff:
			a.term.Warnf("this is out of date until the cluster answers again: %v", err)
		case err == nil:
			if items, shown = listing.Changes(shown, items); len(items) > 0 {
				if err := cmp.Or(printer.Print(items...), a.term.Lost()); err != nil {
					return err
				}
			}
		}
		cutOff = err != nil
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(max(redrawEvery, mirror.Pace())):
		}
	}
}
