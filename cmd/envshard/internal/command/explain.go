package command

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/survey"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// reading is the flags of a command that reports on who is alive.
type reading struct {
	output  terminal.Format
	timeout time.Duration
}

func (r *reading) bind(cmd *cobra.Command, formats ...terminal.Format) {
	if len(formats) > 0 {
		outputFlag(cmd, &r.output, formats...)
	}
	r.timeout = cmp.Or(r.timeout, time.Minute)
	durationFlag(cmd, &r.timeout, "timeout", 0, "How long to wait for Leases to renew or run out. The rest are shown as unconfirmed.")
}

// patience returns a test for [cluster.Observer.Settle]. Anybody can write a
// Lease that takes ten minutes to run out.
func (r *reading) patience() func(*cluster.Snapshot) bool {
	deadline := time.Now().Add(r.timeout)
	return func(*cluster.Snapshot) bool { return !time.Now().Before(deadline) }
}

type explainOptions struct {
	target.Selection
	reading
}

func (a *app) explainCommand() *cobra.Command {
	var o explainOptions
	cmd := &cobra.Command{
		Use:   "explain (TYPE/NAME... | [TYPE] -l SELECTOR | TYPE --all)",
		Short: "Say whether an object is well and who works on it, or why nobody does",
		Long: `Show an object's route and where it comes from, its claim, partition, instance
and finalizers. If its reconciles fail or hang, give the error, since when, and the
next try. If nobody works on it, say why, and give the command that fixes it.

For an object that follows another, name that root and show where it is. For a
child that the operator only makes, explain the object that owns it.`,
		Example:               a.example("# What is wrong with this Token?\nenvshard explain token/ci -n team-a\n\n# Start from its Secret\nenvshard explain secret/ci -n team-a"),
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     a.completeObjects,
		RunE:                  func(cmd *cobra.Command, args []string) error { return a.explain(cmd.Context(), &o, args) },
	}
	selectionFlags(cmd, &o.Selection)
	o.bind(cmd, terminal.JSON, terminal.YAML)
	return cmd
}

func (a *app) explain(ctx context.Context, o *explainOptions, args []string) error {
	if err := o.Parse(args); err != nil {
		return err
	}
	f, operators, err := a.findOperators(ctx)
	if err != nil {
		return err
	}
	children, err := survey.ClimbToOwners(ctx, f, operators, &o.Selection)
	if err != nil {
		return err
	}
	t, inquiry, err := survey.Inquire(ctx, f, operators, &o.Selection, o.patience())
	if err != nil {
		return err
	}
	// The wait may have seen a takeover.
	if err := t.Read(ctx); err != nil {
		return err
	}
	if err := t.NonEmpty(); err != nil {
		return err
	}
	answers, err := inquiry.Explain(ctx, t.Objects)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(answers, func(answer survey.Answer) bool { return t.Operator.Trust(answer.Top) != nil }) {
		a.term.Warnf("the object has no claim from the Leases in %q, and anybody may create a Lease. Be sure that they are %s's before you act on this.",
			t.Operator.LeaseNamespace, t.Operator.Name)
	}
	var list report.Explanations
	for _, answer := range answers {
		answer.Children = children[answer.Object]
		list.Items = append(list.Items, answer.Explanation)
	}
	switch {
	case o.output.Structured() && o.OfOne():
		return terminal.Encode(a.term, o.output, list.Items[0])
	case o.output.Structured():
		return terminal.Encode(a.term, o.output, list)
	}
	for i, e := range list.Items {
		if i > 0 {
			a.term.Printf(terminal.Plain, "")
			a.term.Printf(terminal.Plain, "---")
		}
		a.printExplanation(e)
	}
	return nil
}

func (a *app) printExplanation(e report.Explanation) {
	var rows [][]string
	for _, fact := range e.Facts() {
		rows = append(rows, []string{fact.Name + ":", fact.Value})
	}
	a.term.Table(rows)

	a.term.Printf(terminal.Plain, "")
	style, summary := e.Summary()
	a.term.Printf(style, "%s", summary)
	for _, note := range e.Notes {
		a.term.Printf(terminal.Notice, "%s", note)
	}
	for _, problem := range e.Problems {
		a.term.Printf(terminal.Plain, "%s: %s", problem.Reason, problem.Message)
		if problem.Fix != "" {
			a.term.Printf(terminal.Heading, "  %s", problem.Fix)
		}
	}
}
