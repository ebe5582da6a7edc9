package command

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/survey"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// A status that is watched is drawn, and looks for other operators and kinds, at these intervals.
const redrawEvery, searchEvery = time.Second, 10 * time.Second

// errOperatorsChanged ends a survey that would miss some objects, as after an upgrade that adds a kind.
var errOperatorsChanged = errors.New("the operators or their kinds have changed")

type statusOptions struct {
	reading
	watch, check, allNamespaces bool
}

func (a *app) statusCommand() *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the environments, their instances and objects, and any problem",
		Long: `Show each operator's environments and instances, with their partitions and
objects, and where each controller runs. Then list the problems: objects whose
reconciles fail or hang, ownerless or quarantined objects, stuck deletions, write
wars, writes that mostly conflict, instances that are stuck or lack a controller,
and environments that are set up in conflicting ways.

Objects are counted in every namespace, unless --namespace names one.`,
		Example: a.example(`# Every operator in the cluster
envshard status

# One operator, as it changes
envshard status --operator courier --lease-namespace courier-system --watch

# In a pipeline, after a deployment
envshard status --operator courier --check`),
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return a.statusThroughUpgrades(cmd.Context(), o) },
	}
	o.bind(cmd, terminal.JSON, terminal.YAML, terminal.Wide)
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "Show it again whenever it changes.")
	cmd.Flags().BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "Count objects in every namespace, even with --namespace.")
	cmd.Flags().BoolVar(&o.check, "check", false, "Exit with 1 if there is a problem, or something cannot be read. Wait up to --timeout for objects that are only on their way to an owner.")
	cmd.MarkFlagsMutuallyExclusive("check", "watch")
	return cmd
}

// statusThroughUpgrades starts over when the operators have changed. By then it is a watch, which outlasts an outage.
func (a *app) statusThroughUpgrades(ctx context.Context, o statusOptions) error {
	if err := a.status(ctx, o); !errors.Is(err, errOperatorsChanged) {
		return err
	}
	_ = cluster.PollEvery(ctx, searchEvery, func() (bool, error) { // Only an interrupt ends it.
		if err := a.status(ctx, o); err != nil && ctx.Err() == nil && !errors.Is(err, errOperatorsChanged) {
			a.term.Warnf("this is out of date until the cluster answers again: %v", err)
		}
		return a.term.Lost() != nil, nil
	})
	return a.term.Lost()
}

func (a *app) status(ctx context.Context, o statusOptions) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	f, operators, err := a.findOperators(ctx)
	if err != nil {
		return err
	}
	if a.operator == "" {
		// An operator that is being adopted has no Lease of its own yet, so the list would leave it out.
		outsider := f.Connection.Outsider(ctx, "", a.leaseNamespace)
		if outsider != nil && !slices.ContainsFunc(operators, func(o cluster.Operator) bool { return o.Name == outsider.Operator }) {
			a.term.Warnf("%s. Its instances with envshard wait until that has stopped.", outsider)
		}
	}
	options := survey.Options{Operators: operators, Invocation: f.Invocation, Enough: o.patience()}
	if !o.allNamespaces {
		options.Namespace = *a.kube.Namespace
	}
	s, err := survey.Start(ctx, f.Connection, options)
	if err != nil {
		return err
	}
	read := func() (status report.Status, _ error) {
		readings, err := s.Read(ctx)
		for _, reading := range readings {
			status.Operators = append(status.Operators, reading.Status())
		}
		return status, err
	}
	if o.watch {
		s.Follow(ctx)
		drawing, startOver := context.WithCancelCause(ctx)
		go func() { startOver(awaitOtherOperators(ctx, f, operators)) }()
		err := redraw(drawing, a.term, o.output, max(redrawEvery, s.Pace()), a.printStatus, read)
		if ctx.Err() != nil {
			return nil
		}
		return cmp.Or(err, context.Cause(drawing))
	}
	status, err := read()
	if o.check && err == nil && status.Settling() {
		s.Follow(ctx)
		err = cluster.PollEvery(ctx, s.Pace(), func() (_ bool, err error) {
			status, err = read()
			return !status.Settling() || options.Enough(nil), err
		})
	}
	if err != nil {
		return err
	}
	if err := a.printStatus(status, o.output); err != nil || !o.check || status.Well() {
		return err
	}
	return exitCode(1)
}

// awaitOtherOperators ignores a search that fails, since the survey's own watches tell of an outage.
func awaitOtherOperators(ctx context.Context, f target.Finder, known []cluster.Operator) error {
	return cluster.PollEvery(ctx, searchEvery, func() (bool, error) {
		if found, err := f.Operators(ctx); err == nil && !slices.EqualFunc(found, known, cluster.Operator.Equal) {
			return true, errOperatorsChanged
		}
		return false, nil
	})
}

// redraw shows a result whenever it changes. An interrupt is its normal end.
func redraw[T any](ctx context.Context, term *terminal.Terminal, output terminal.Format, pace time.Duration, show func(T, terminal.Format) error, read func() (T, error)) error {
	var shown *T
	for cutOff := false; ; {
		result, err := read()
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && !cutOff:
			term.Warnf("this is out of date until the cluster answers again: %v", err)
			shown = nil
		case err == nil && !reflect.DeepEqual(&result, shown):
			switch {
			case output == terminal.YAML:
				term.Printf(terminal.Plain, "---")
			case output != terminal.JSON && !term.Clear():
				term.Printf(terminal.Plain, "--- %s", time.Now().Format(time.TimeOnly))
			}
			if err := show(result, output); err != nil {
				return err
			}
			shown = &result
		}
		cutOff = err != nil
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pace):
		}
	}
}
