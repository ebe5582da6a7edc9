package command

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// busiestShown is how many objects are listed without -o wide.
const busiestShown = 10

type topOptions struct {
	reading
	watch, allNamespaces bool
}

func (a *app) topCommand() *cobra.Command {
	// That is just enough to see every instance renew a Lease of the default duration.
	o := topOptions{reading: reading{timeout: 2600 * time.Millisecond}}
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show how busy each instance is, and the busiest objects",
		Long: `Show each instance's utilization and queue, and its reconciles, errors, writes and
conflicts a second. Then list the objects whose reconciles took the most time,
and why each was last reconciled. With --namespace, list only the objects there.

The figures are of the last lease duration. Instances put them in their Leases, so
this needs no metrics and reads no object.`,
		Example:           a.example("# Which replica is overloaded?\nenvshard top\n\n# One operator, as it changes\nenvshard top --operator courier --watch"),
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return a.top(cmd.Context(), o) },
	}
	o.bind(cmd, terminal.JSON, terminal.YAML, terminal.Wide)
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "Show it again whenever it changes.")
	cmd.Flags().BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "List the busiest objects of every namespace, even with --namespace.")
	return cmd
}

func (a *app) top(ctx context.Context, o topOptions) error {
	patience := o.patience()
	f, operators, err := a.findOperators(ctx)
	if err != nil {
		return err
	}
	observers := make([]*cluster.Observer, len(operators))
	for i, operator := range operators {
		if observers[i], err = f.Connection.Observe(ctx, operator); err != nil {
			return err
		}
	}
	read := func() (top report.Top, _ error) {
		for _, observer := range observers {
			snapshot, err := observer.Settle(ctx, patience)
			if err != nil {
				return top, err
			}
			load := report.LoadOf(snapshot)
			if namespace := *a.kube.Namespace; namespace != "" && !o.allNamespaces {
				load.Objects = slices.DeleteFunc(load.Objects, func(o report.ObjectLoad) bool { return o.Object.Namespace != namespace })
			}
			top.Operators = append(top.Operators, load)
		}
		return top, nil
	}
	if o.watch {
		return redraw(ctx, a.term, o.output, redrawEvery, a.printTop, read)
	}
	top, err := read()
	if err != nil {
		return err
	}
	return a.printTop(top, o.output)
}

func (a *app) printTop(top report.Top, output terminal.Format) error {
	if output.Structured() {
		return terminal.Encode(a.term, output, top)
	}
	for i, load := range top.Operators {
		if i > 0 {
			a.term.Printf(terminal.Plain, "")
		}
		a.term.Printf(terminal.Heading, "%s, with its Leases in %s: %s at work", load.Name, load.LeaseNamespace, terminal.Count(len(load.Instances), "instance"))
		if output != terminal.Wide {
			load.Objects = load.Objects[:min(len(load.Objects), busiestShown)]
		}
		for _, table := range [][][]string{instanceLoads(load.Instances), objectLoads(load.Objects)} {
			if len(table) > 1 {
				a.term.Printf(terminal.Plain, "")
				a.term.Table(table)
			}
		}
	}
	return nil
}

func instanceLoads(instances []report.InstanceLoad) [][]string {
	rows := [][]string{{"ENVIRONMENT", "INSTANCE", "POD", "STATE", "OBJECTS", "UTILIZATION", "QUEUE", "RECONCILES/S", "ERRORS/S", "WRITES/S", "CONFLICTS/S"}}
	for _, i := range instances {
		row := []string{i.Environment, i.ID, terminal.Shorten(i.Host, 64), string(i.State)}
		if i.Stuck != "" {
			row[3] += ",stuck"
		}
		if i.Measured {
			row = append(append(row, strconv.Itoa(i.Objects), fmt.Sprintf("%.0f%%", 100*i.Utilization), strconv.Itoa(i.Queue)), rateCells(i.Rates)...)
		}
		for len(row) < len(rows[0]) {
			row = append(row, "-")
		}
		rows = append(rows, row)
	}
	return rows
}

func objectLoads(objects []report.ObjectLoad) [][]string {
	rows := [][]string{{"OBJECT", "INSTANCE", "WORKERS", "RECONCILES/S", "ERRORS/S", "WRITES/S", "CONFLICTS/S", "LAST TRIGGER"}}
	for _, o := range objects {
		row := []string{terminal.Shorten(o.Object.String(), 130), o.Instance, fmt.Sprintf("%.2f", o.Workers)}
		rows = append(rows, append(append(row, rateCells(o.Rates)...), o.LastTrigger()))
	}
	return rows
}

func rateCells(r report.Rates) []string {
	return []string{tenths(r.Reconciles), tenths(r.Errors), tenths(r.Writes), tenths(r.Conflicts)}
}

func tenths(x float64) string { return strconv.FormatFloat(x, 'f', 1, 64) }
