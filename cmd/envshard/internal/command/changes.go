package command

import (
	"slices"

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

// A change is what became of an object. Its result is empty if nothing did.
type change struct {
	object cluster.Object
	result report.Result
	// to is the route or the environment that it was given.
	to string
}

func (w *writing) print(term *terminal.Terminal, operator cluster.Operator, changes []change) error {
	changes = slices.DeleteFunc(slices.Clone(changes), func(c change) bool { return c.result == "" })
	if w.output.Structured() {
		result := report.Changes{Operator: operator.Name, LeaseNamespace: operator.LeaseNamespace, DryRun: w.dry(), Changes: []report.Change{}}
		for _, c := range changes {
			result.Changes = append(result.Changes, report.Change{Object: report.ReferenceTo(c.object), Result: c.result, To: c.to})
		}
		return terminal.Encode(term, w.output, result)
	}
	suffix := map[cluster.DryRun]string{cluster.ClientDryRun: " (dry run)", cluster.ServerDryRun: " (server dry run)"}[w.dryRun]
	for _, c := range changes {
		what := string(c.result)
		if c.to != "" {
			what += " to " + c.to
		}
		term.Printf(terminal.Plain, "%s %s%s", c.object, what, suffix)
	}
	return nil
}
