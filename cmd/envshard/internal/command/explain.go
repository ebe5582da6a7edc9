package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/sharding"
)

// reading is the flags of a command that reports on who is alive.
type reading struct {
	output  terminal.Format
	timeout time.Duration
}

func (r *reading) bind(cmd *cobra.Command, formats ...terminal.Format) {
	outputFlag(cmd, &r.output, formats...)
	r.timeout = cmp.Or(r.timeout, time.Minute)
	durationFlag(cmd, &r.timeout, "timeout", 0, "How long to wait for Leases to renew or run out. The rest are shown as unconfirmed.")
}

// patience returns a test for [cluster.Observer.Settle]. Anybody can write a
// Lease that takes ten minutes to run out.
func (r *reading) patience() func(*cluster.Snapshot) bool {
	deadline := time.Now().Add(r.timeout)
	return func(*cluster.Snapshot) bool { return !time.Now().Before(deadline) }
}

func (a *app) explainCommand() *cobra.Command {
	var o reading
	cmd := &cobra.Command{
		Use:   "explain TYPE/NAME",
		Short: "Say who works on an object, or why nobody does",
		Long: `Show an object's route and where it comes from, its claim, partition, instance
and finalizers. If nobody works on it, say why, and give the command that fixes it.
For an object that follows another, name that root and show where it is.`,
		Example:           a.example("# Who has this Token?\nenvshard explain token/ci -n team-a"),
		ValidArgsFunction: a.completeObjects,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.explain(cmd.Context(), o, args) },
	}
	o.bind(cmd, terminal.JSON, terminal.YAML)
	return cmd
}

func (a *app) explain(ctx context.Context, o reading, args []string) error {
	var s selection
	if err := s.parse(args); err != nil {
		return err
	}
	if len(s.refs) > 1 {
		return errors.New("name one object")
	}
	t, err := a.find(ctx, &s)
	if unclaimed, ok := errors.AsType[unclaimedKind](err); ok {
		t = unclaimed.target
	} else if err != nil {
		return err
	} else if _, ok := cluster.FindKind(t.operator.Kinds, s.refs[0].kind); !ok {
		return fmt.Errorf("%s does not reconcile namespaces. For the objects in one, run \"%s status -n %s\"", t.operator.Name, a.program, s.refs[0].name)
	}
	observer, err := t.connection.Observe(ctx, t.operator)
	if err != nil {
		return err
	}
	snapshot, err := observer.Settle(ctx, o.patience())
	if err != nil {
		return err
	}
	// The wait may have seen a takeover.
	object, err := t.connection.Get(ctx, s.refs[0].kind, s.namespace, s.refs[0].name)
	if err != nil {
		return err
	}
	lineage, err := a.rootFinder(t).Find(ctx, object)
	if err != nil {
		return err
	}
	namespaces := t.connection.NewMirror()
	if object.Namespace != "" {
		if err := namespaces.AddNamespaces(ctx, object.Namespace); err != nil {
			return err
		}
	}

	judge := a.judge(t.connection, snapshot, namespaces)
	e := lineage.Explain(judge, object)
	if len(e.Problems) > 0 || e.Verdict.Action == sharding.Repair {
		if judge.Warnings, err = t.connection.Warnings(ctx, cmp.Or(lineage.Top.Namespace, metav1.NamespaceDefault), report.EventReasons...); err != nil {
			a.term.Warnf("an Event may say more: %v", err)
		}
		e = lineage.Explain(judge, object)
	}
	if e.Owner != nil && object.DeletionTimestamp != nil && slices.ContainsFunc(object.Finalizers, t.operator.Keys.OwnsFinalizer) {
		warnings, err := t.connection.Warnings(ctx, cmp.Or(object.Namespace, metav1.NamespaceDefault), report.CleanupFailing)
		if err != nil {
			a.term.Warnf("cannot tell whether its cleanup is failing: %v", err)
		}
		if cause := warnings[cluster.Warning{Operator: t.operator.Name, Reason: report.CleanupFailing, Object: object.UID}]; cause != "" {
			e.Problems = append(e.Problems, report.Problem{Reason: report.CleanupFailing, Object: &e.Object, Message: cause})
		}
	}
	if t.operator.Trust(lineage.Top) != nil {
		a.term.Warnf("the object has no claim from the Leases in %q, and anybody may create a Lease. Be sure that they are %s's before you act on this.",
			t.operator.LeaseNamespace, t.operator.Name)
	}
	if o.output.Structured() {
		return terminal.Encode(a.term, o.output, e)
	}
	a.printExplanation(e)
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
