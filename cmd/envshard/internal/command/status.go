package command

import (
	"context"
	"reflect"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// Events cannot be listed cheaply, so --watch reads them less often than the rest.
const (
	redrawEvery = time.Second
	eventsEvery = 10 * time.Second
)

type statusOptions struct {
	reading
	watch, allNamespaces bool
}

func (a *app) statusCommand() *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the environments, their instances and objects, and any problem",
		Long: `Show each operator's environments and instances, with their partitions and
objects, and where each controller runs. Then list the problems: ownerless or
quarantined objects, stuck deletions, write wars, writes that mostly conflict,
instances that are stuck or lack a controller, and environments that are set up in
conflicting ways.

Objects are counted in every namespace, unless --namespace names one.`,
		Example: a.example(`# Every operator in the cluster
envshard status

# One operator, as it changes
envshard status --operator courier --lease-namespace courier-system --watch`),
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return a.status(cmd.Context(), o) },
	}
	o.bind(cmd, terminal.JSON, terminal.YAML, terminal.Wide)
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "Show it again whenever it changes.")
	cmd.Flags().BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "Count objects in every namespace, even with --namespace.")
	return cmd
}

// A survey is the sources of a status.
type survey struct {
	connection *cluster.Connection
	namespace  string
	namespaces *cluster.Mirror
	operators  []*surveyed

	wars         []cluster.War
	warnings     map[cluster.Warning]string
	eventsUnread error
}

func (s *survey) readEvents(ctx context.Context) {
	if s.wars, s.eventsUnread = s.connection.Wars(ctx, s.namespace); s.eventsUnread == nil {
		s.warnings, s.eventsUnread = s.connection.Warnings(ctx, s.namespace, report.EventReasons...)
	}
}

type surveyed struct {
	observer *cluster.Observer
	settled  *cluster.Snapshot
	objects  *cluster.Mirror
	unread   []string
}

func (a *app) status(ctx context.Context, o statusOptions) error {
	s, err := a.survey(ctx, o)
	if err != nil {
		return err
	}
	s.readEvents(ctx)
	if o.watch {
		return a.watchStatus(ctx, s, o.output)
	}
	status, err := a.summarize(ctx, s)
	if err != nil {
		return err
	}
	return a.printStatus(status, o.output)
}

// findOperators returns at least one.
func (a *app) findOperators(ctx context.Context) (*cluster.Connection, []cluster.Operator, error) {
	connection, err := a.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	operators, err := connection.Operators(ctx, a.operator, a.leaseNamespace)
	if err == nil && len(operators) == 0 {
		err = a.noOperator()
	}
	return connection, operators, err
}

func (a *app) survey(ctx context.Context, o statusOptions) (*survey, error) {
	connection, operators, err := a.findOperators(ctx)
	if err != nil {
		return nil, err
	}
	s := &survey{connection: connection, namespaces: connection.NewMirror()}
	if !o.allNamespaces {
		s.namespace = *a.kube.Namespace
	}
	// All the watches start first, so that the waits overlap.
	for _, operator := range operators {
		observer, err := connection.Observe(ctx, operator)
		if err != nil {
			return nil, err
		}
		s.operators = append(s.operators, &surveyed{observer: observer, objects: connection.NewMirror()})
	}
	patience := o.patience()
	for _, operator := range s.operators {
		if operator.settled, err = operator.observer.Settle(ctx, patience); err != nil {
			return nil, err
		}
	}
	if err := s.namespaces.AddNamespaces(ctx, s.namespace); err != nil {
		return nil, err
	}
	for i, operator := range s.operators {
		for _, kind := range operators[i].Kinds {
			// One kind that is forbidden, or made up, must not hide the rest. A former one may be gone.
			err := operator.objects.Add(ctx, cluster.Scope{Kind: kind, Namespace: s.namespace})
			if err != nil && (!operator.settled.Abandoned(kind) || !apierrors.IsNotFound(err)) {
				operator.unread = append(operator.unread, err.Error())
			}
		}
	}
	return s, ctx.Err()
}

func (a *app) summarize(ctx context.Context, s *survey) (status report.Status, _ error) {
	for _, operator := range s.operators {
		snapshot, err := operator.observer.Confirm(ctx)
		if err != nil {
			return status, err
		}
		judge := a.judge(s.connection, snapshot, s.namespaces)
		judge.Warnings = s.warnings
		summary := judge.Summarize(operator.objects.Objects(snapshot.Operator.Kinds...), s.wars)
		if summary.Unread = append(summary.Unread, operator.unread...); s.eventsUnread != nil {
			summary.Unread = append(summary.Unread, s.eventsUnread.Error())
		}
		status.Operators = append(status.Operators, summary)
	}
	return status, nil
}

// watchStatus prints the status whenever it changes.
func (a *app) watchStatus(ctx context.Context, s *survey, output terminal.Format) error {
	s.namespaces.Follow(ctx)
	for _, operator := range s.operators {
		operator.objects.Follow(ctx)
	}
	eventsAt := time.Now()
	return redraw(ctx, a.term, output, a.printStatus, func(cutOff bool) (report.Status, error) {
		if !cutOff && time.Since(eventsAt) >= eventsEvery {
			s.readEvents(ctx)
			eventsAt = time.Now()
		}
		return a.summarize(ctx, s)
	})
}

// redraw shows a result whenever it changes. An interrupt is its normal end. read is
// told whether it failed the last time.
func redraw[T any](ctx context.Context, term *terminal.Terminal, output terminal.Format, show func(T, terminal.Format) error, read func(cutOff bool) (T, error)) error {
	var shown *T
	for cutOff := false; ; {
		result, err := read(cutOff)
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
		case <-time.After(redrawEvery):
		}
	}
}
