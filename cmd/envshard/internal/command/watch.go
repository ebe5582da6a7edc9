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
	"envshard.dev/envshard/cmd/envshard/internal/survey"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/cmd/envshard/internal/timeline"
	"envshard.dev/envshard/internal/protocol/format"
)

type watchOptions struct {
	output   terminal.Format
	children []string
}

func (a *app) watchCommand() *cobra.Command {
	var o watchOptions
	cmd := &cobra.Command{
		Use:   "watch TYPE/NAME",
		Short: "Show who writes to an object and its children, as it happens",
		Long: `Show who has set which fields of an object and of whatever it owns. Then, until
Ctrl-C, show each write, Event and pause, and each change of owner or route.
Fields that go back and forth are marked. No field's value is shown.

A writer is a field manager. Where the server keeps no record of a write, as of
a deletion, the line says that the writer is unknown or inferred.`,
		Example: a.example(`# Who keeps changing this Token, or its Secret?
envshard watch token/ci -n team-a

# Any object will do. Look for children of these types only.
envshard watch deployment/web --children replicasets,pods`),
		ValidArgsFunction: a.completeObjects,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.watch(cmd.Context(), o, args) },
	}
	outputFlag(cmd, &o.output, terminal.Wide, terminal.JSON)
	cmd.Flags().StringSliceVar(&o.children, "children", nil, `The types among which to look for children, or "none". Defaults to all that you may list.`)
	completeFlag(cmd, "children", cobra.NoFileCompletions)
	return cmd
}

func (a *app) watch(ctx context.Context, o watchOptions, args []string) error {
	var s target.Selection
	if err := s.Parse(args); err != nil {
		return err
	}
	if len(s.Refs) > 1 {
		return errors.New("name one object")
	}
	f, err := a.connect(ctx)
	if err != nil {
		return err
	}
	if err := f.Locate(&s); err != nil {
		return err
	}
	object, err := f.Connection.Get(ctx, s.Refs[0].Kind, s.Namespace, s.Refs[0].Name)
	if err != nil {
		return err
	}
	kinds, err := childKinds(f.Connection, object, o.children)
	if err != nil {
		return err
	}
	// The writes are worth showing even if no operator has the object, or its Leases cannot be read.
	tracker, err := survey.TrackOwner(ctx, f, &s, object)
	if err != nil && ctx.Err() == nil {
		a.term.Notef("Its owner and route are not shown: %v", err)
	}
	watch, err := survey.StartWatch(ctx, f.Connection, object, kinds)
	if err != nil {
		return err
	}
	a.term.Notef("Watching %s. Ctrl-C ends it.", object)

	printer := timelinePrinter{term: a.term, format: o.output, namespace: object.Namespace}
	err = cluster.Poll(ctx, func() (bool, error) { return false, printer.print(watch.Take(ctx, tracker.Explainer(ctx))) })
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func childKinds(connection *cluster.Connection, owner cluster.Object, types []string) (kinds []format.Kind, _ error) {
	types = slices.DeleteFunc(types, func(typed string) bool { return strings.TrimSpace(typed) == "" })
	if len(types) == 0 {
		return connection.ChildKinds(owner.Kind)
	}
	if len(types) == 1 && strings.EqualFold(strings.TrimSpace(types[0]), "none") {
		return nil, nil
	}
	for _, typed := range types {
		kind, err := connection.Kind(typed)
		if err != nil {
			return nil, fmt.Errorf("--children: %w", err)
		}
		if owner.Kind.Namespaced && !kind.Namespaced {
			return nil, fmt.Errorf("--children: %s are in no namespace, so %s cannot own one", kind.Resource, owner)
		}
		kinds = append(kinds, kind)
	}
	return kinds, nil
}

// A timelinePrinter prints entries in columns, which widen as they must.
type timelinePrinter struct {
	term   *terminal.Terminal
	format terminal.Format
	// namespace is the watched object's, and goes without saying.
	namespace                string
	objectWidth, writerWidth int
}

func (p *timelinePrinter) print(entries []timeline.Entry) error {
	for _, e := range entries {
		p.objectWidth, p.writerWidth = max(p.objectWidth, len(p.object(e))), max(p.writerWidth, len(e.Who()))
	}
	for _, e := range entries {
		if p.format.Structured() {
			if err := terminal.Encode(p.term, p.format, e); err != nil {
				return err
			}
			continue
		}
		when := e.Time.Local().Format(time.DateTime)
		when = strings.TrimPrefix(when, time.Now().Format(time.DateOnly)+" ")
		style, what := e.What(p.format == terminal.Wide)
		p.term.Printf(style, "%s  %-*s  %-*s  %s", when, p.objectWidth, p.object(e), p.writerWidth, e.Who(), what)
	}
	return p.term.Lost()
}

func (p *timelinePrinter) object(e timeline.Entry) string {
	if e.Object.Namespace == p.namespace {
		e.Object.Namespace = ""
	}
	return e.Object.String()
}
