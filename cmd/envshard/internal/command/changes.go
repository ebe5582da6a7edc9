package command

import (
	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// writing is the flags of a command that writes, and prints what it wrote.
type writing struct {
	dryRun cluster.DryRun
	output terminal.Format
}

func (w *writing) bind(cmd *cobra.Command) {
	w.dryRun = cluster.NoDryRun
	choiceFlag(cmd, &w.dryRun, "dry-run", "", "Write nothing; with server, have the API server check each write.",
		cluster.NoDryRun, cluster.ClientDryRun, cluster.ServerDryRun)
	cmd.Flags().Lookup("dry-run").NoOptDefVal = string(cluster.ClientDryRun)
	outputFlag(cmd, &w.output, terminal.JSON, terminal.YAML)
}

func (w *writing) dry() bool { return w.dryRun != cluster.NoDryRun }

func (w *writing) print(term *terminal.Terminal, operator cluster.Operator, changes []report.Change) error {
	if w.output.Structured() {
		result := report.Changes{Operator: operator.Name, LeaseNamespace: operator.LeaseNamespace, DryRun: w.dry(), Changes: append([]report.Change{}, changes...)}
		return terminal.Encode(term, w.output, result)
	}
	suffix := map[cluster.DryRun]string{cluster.ClientDryRun: " (dry run)", cluster.ServerDryRun: " (server dry run)"}[w.dryRun]
	for _, c := range changes {
		what := string(c.Result)
		if c.To != "" {
			what += " to " + c.To
		}
		term.Printf(terminal.Plain, "%s %s%s", c.Object, what, suffix)
	}
	return nil
}
