package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/survey"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/sharding"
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
	selection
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
	o.selection.bind(cmd)
	o.reading.bind(cmd, terminal.JSON, terminal.YAML)
	return cmd
}

func (a *app) explain(ctx context.Context, o *explainOptions, args []string) error {
	if err := o.parse(args); err != nil {
		return err
	}
	connection, operators, err := a.findOperators(ctx)
	if err != nil {
		return err
	}
	children, err := a.climbToOwners(ctx, connection, operators, &o.selection)
	if err != nil {
		return err
	}
	t, inquiry, err := a.inquire(ctx, connection, operators, &o.selection, o.patience())
	if err != nil {
		return err
	}
	// The wait may have seen a takeover.
	if t.objects, err = newReader(connection).read(ctx, t.scopes); err != nil {
		return err
	}
	if err := t.nonEmpty(); err != nil {
		return err
	}
	answers, err := inquiry.Explain(ctx, t.objects)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(answers, func(answer survey.Answer) bool { return t.operator.Trust(answer.Top) != nil }) {
		a.term.Warnf("the object has no claim from the Leases in %q, and anybody may create a Lease. Be sure that they are %s's before you act on this.",
			t.operator.LeaseNamespace, t.operator.Name)
	}
	var list report.Explanations
	for _, answer := range answers {
		answer.Children = children[answer.Object]
		list.Items = append(list.Items, answer.Explanation)
	}
	switch {
	case o.output.Structured() && len(o.refs) == 1 && o.refs[0].name != "":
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

// climbToOwners replaces each named object that no operator reconciles with the owner that
// one does, if it has such an owner. It returns the objects that each owner stands for.
func (a *app) climbToOwners(ctx context.Context, connection *cluster.Connection, operators []cluster.Operator, s *selection) (map[report.Reference][]report.Reference, error) {
	if err := a.locate(s); err != nil {
		return nil, err
	}
	reconciled := func(kind sharding.Kind) bool {
		return slices.ContainsFunc(operators, func(o cluster.Operator) bool { return reconciles(o, kind) })
	}
	finder, children := survey.RootFinder{Connection: connection, Kind: a.kind}, map[report.Reference][]report.Reference{}
	for i, r := range s.refs {
		if r.name == "" || r.isNamespace() || reconciled(r.kind) {
			continue
		}
		child, err := connection.Get(ctx, r.kind, s.namespace, r.name)
		if err != nil {
			return nil, fmt.Errorf("no operator with a Lease reconciles that type, and its owner cannot be found: %w", err)
		}
		owner, found, err := finder.ReconciledOwner(ctx, child, reconciled)
		if err != nil {
			return nil, fmt.Errorf("cannot find the owner of %s: %w", child, err)
		} else if found {
			s.refs[i] = ref{typed: cluster.Resource(owner.Kind).String(), name: owner.Name}
			children[report.ReferenceTo(owner)] = append(children[report.ReferenceTo(owner)], report.ReferenceTo(child))
		}
	}
	return children, nil
}

// inquire finds the operator of a selection, whose kinds need not be claimed, and waits until
// its Leases have renewed or run out.
func (a *app) inquire(
	ctx context.Context, connection *cluster.Connection, operators []cluster.Operator, s *selection, enough func(*cluster.Snapshot) bool,
) (target, *survey.Inquiry, error) {
	t, err := a.choose(ctx, connection, operators, s)
	if unclaimed, ok := errors.AsType[unclaimedKind](err); ok {
		t = unclaimed.target
		for _, r := range s.refs {
			if !reconciles(t.operator, r.kind) {
				return t, nil, fmt.Errorf("%s does not reconcile %s", t.operator.Name, cluster.Resource(r.kind))
			}
			t.scopes = append(t.scopes, cluster.Scope{Kind: r.kind, Namespace: s.namespace, Name: r.name, Selector: s.selector})
		}
	} else if err != nil {
		return t, nil, err
	} else if s.ofNamespaces() && !reconciles(t.operator, cluster.NamespaceKind()) {
		return t, nil, fmt.Errorf("%s does not reconcile namespaces. For the objects in one, run \"%s status -n %s\"", t.operator.Name, a.program, cmp.Or(s.refs[0].name, "NAME"))
	} else if s.ofNamespaces() {
		t.scopes, t.namespaces = s.scopes(t.operator.Kinds), nil
	}
	inquiry := &survey.Inquiry{RootFinder: a.rootFinder(t), Invocation: a.invocation(), Warnf: a.term.Warnf}
	if slices.ContainsFunc(t.scopes, func(scope cluster.Scope) bool { return scope.Kind.Namespaced }) {
		inquiry.Namespace = s.namespace
	}
	if inquiry.Observer, err = connection.Observe(ctx, t.operator); err == nil {
		_, err = inquiry.Observer.Settle(ctx, enough)
	}
	return t, inquiry, err
}

func reconciles(operator cluster.Operator, kind sharding.Kind) bool {
	_, claimed := cluster.FindKind(operator.Kinds, kind)
	_, unclaimed := operator.Unclaimed(kind)
	return claimed || unclaimed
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
