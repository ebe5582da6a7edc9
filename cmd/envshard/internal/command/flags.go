package command

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// A choice is a flag that takes one of a few words.
type choice[T ~string] struct {
	value   *T
	allowed []string
}

func (c choice[T]) String() string { return string(*c.value) }
func (c choice[T]) Type() string   { return "string" }

func (c choice[T]) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(c.allowed, text) {
		return fmt.Errorf("use one of %s", strings.Join(c.allowed, ", "))
	}
	*c.value = T(text)
	return nil
}

func choiceFlag[T ~string](cmd *cobra.Command, value *T, name, shorthand, usage string, allowed ...T) {
	c := choice[T]{value: value}
	for _, word := range allowed {
		c.allowed = append(c.allowed, string(word))
	}
	cmd.Flags().VarP(c, name, shorthand, usage+" One of: "+strings.Join(c.allowed, ", ")+".")
	completeFlag(cmd, name, cobra.FixedCompletions(c.allowed, cobra.ShellCompDirectiveNoFileComp))
}

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(name, complete) // It fails only for a flag that is not there.
}

func outputFlag(cmd *cobra.Command, output *terminal.Format, allowed ...terminal.Format) {
	choiceFlag(cmd, output, "output", "o", "Output format.", allowed...)
}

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
	// detail follows result in a line for people.
	result, detail string
}

func (w *writing) print(term *terminal.Terminal, changes []change) error {
	changes = slices.DeleteFunc(slices.Clone(changes), func(c change) bool { return c.result == "" })
	if w.output.Structured() {
		result := report.Changes{DryRun: w.dry(), Items: []report.Change{}}
		for _, c := range changes {
			result.Items = append(result.Items, report.Change{Object: report.ReferenceTo(c.object), Result: c.result})
		}
		return terminal.Encode(term, w.output, result)
	}
	suffix := map[cluster.DryRun]string{cluster.ClientDryRun: " (dry run)", cluster.ServerDryRun: " (server dry run)"}[w.dryRun]
	for _, c := range changes {
		term.Printf(terminal.Plain, "%s %s%s%s", c.object, c.result, c.detail, suffix)
	}
	return nil
}
