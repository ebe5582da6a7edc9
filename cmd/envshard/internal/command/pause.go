package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/pausing"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/sharding"
)

const (
	pauseUsage = " (TYPE/NAME... | [TYPE] -l SELECTOR | [TYPE] --all | namespace/NAME | --all -A)"
	// maxReason is in bytes. Every instance hears the reason of a namespace's pause.
	maxReason = 1000
	// hearingTimeout is longer than it takes the Lease of an instance that hears nothing to run out.
	hearingTimeout = time.Minute
)

type pauseOptions struct {
	selection
	writing
	pausing.Request
	length time.Duration
}

func (a *app) pauseCommand() *cobra.Command {
	var o pauseOptions
	cmd := a.pausing(&o, &cobra.Command{
		Use:   "pause" + pauseUsage,
		Short: "Stop the reconciles of objects, of a namespace or of the whole operator",
		Long: `Stop the reconciles of objects, and of those that follow them. One that is under way
may finish. A paused object keeps its owner and its finalizer, so its deletion waits.

The pause of a namespace, or with --all -A of the whole operator, is one write to a
Lease, and covers objects that come later. Your pause never ends or shortens another.`,
		Example: a.example(`# Keep the operator's hands off for an hour
envshard pause token/ci --for 1h --reason "rotating by hand"

# Off a whole namespace
envshard pause namespace/team-a --for 1d

# Off everything
envshard pause --all -A --operator courier --reason "incident 42"`),
	})
	cmd.Flags().StringVar(&o.Reason, "reason", "", "Why, for whoever runs explain.")
	durationFlag(cmd, &o.length, "for", time.Second, "Resume after this long.")
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	o := pauseOptions{Request: pausing.Request{Resume: true}}
	cmd := a.pausing(&o, &cobra.Command{
		Use:   "resume" + pauseUsage,
		Short: "End your pause, or a quarantine",
		Long: `End your pause of objects, of a namespace or of the whole operator. Where you have
none, end a quarantine or a pause that names no user. Other people's pauses stay,
unless --force. Whatever was missed meanwhile is reconciled.`,
		Example: a.example("# Let the operator go on\nenvshard resume token/ci\n\n# After pausing all of it\nenvshard resume --all -A --operator courier"),
	})
	cmd.Flags().BoolVar(&o.Force, "force", false, "End other people's pauses too.")
	return cmd
}

func (a *app) pausing(o *pauseOptions, cmd *cobra.Command) *cobra.Command {
	cmd.DisableFlagsInUseLine, cmd.ValidArgsFunction = true, a.completeObjects
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return a.pause(cmd.Context(), o, args) }
	o.selection.bind(cmd)
	o.writing.bind(cmd)
	return cmd
}

func (a *app) pause(ctx context.Context, o *pauseOptions, args []string) error {
	if o.Reason = strings.TrimSpace(o.Reason); len(o.Reason) > maxReason {
		return fmt.Errorf("--reason has %d bytes: give at most %d", len(o.Reason), maxReason)
	}
	t, wide, err := a.findToPause(ctx, o, args)
	if err != nil {
		return err
	}
	observer, err := t.connection.Observe(ctx, t.operator)
	if err != nil {
		return err
	}
	if err := o.complete(ctx, t, observer, len(wide) > 0); err != nil {
		return err
	}
	var changes []change
	var inside []cluster.Object
	if len(wide) > 0 {
		if changes, err = o.pauseWide(ctx, t, observer, wide); err != nil {
			return err
		}
		// The objects in a namespace get no pause of their own. The namespace does, if the operator reconciles it.
		inside = slices.DeleteFunc(slices.Clone(t.objects), func(object cluster.Object) bool { return object.Namespace == "" })
		t.objects = slices.DeleteFunc(t.objects, func(object cluster.Object) bool { return object.Namespace != "" })
	}
	own, left, err := o.pauseObjects(ctx, t)
	if len(wide) == 0 {
		changes = own
	}
	if err := errors.Join(err, o.print(a.term, t.operator, changes)); err != nil || o.dry() {
		return err
	}
	if len(wide) > 0 {
		if err := observer.AwaitPauses(ctx, hearingTimeout); err != nil {
			return err
		}
	}
	snapshot, err := observer.Snapshot()
	if err != nil {
		return err
	}
	if !o.Resume {
		a.warnOfUnpaused(t.operator, wide)
		return nil
	}
	return a.tellWhatStaysPaused(report.Judge{Snapshot: snapshot, ServerTime: o.Now}, append(left, inside...), wide, changes)
}

// findToPause also returns the namespaces to pause, if any. The empty name stands for the whole operator.
func (a *app) findToPause(ctx context.Context, o *pauseOptions, args []string) (t target, wide []string, err error) {
	if err := o.parse(args); err != nil {
		return t, nil, err
	}
	if o.all && o.allNamespaces && len(args) == 0 {
		var operators []cluster.Operator
		if t.connection, operators, err = a.findOperators(ctx); err != nil {
			return t, nil, err
		} else if len(operators) > 1 {
			return t, nil, ambiguous(operators)
		}
		t.operator = operators[0]
		return t, []string{""}, nil
	}
	if t, err = a.find(ctx, &o.selection); err != nil {
		return t, nil, err
	}
	for _, namespace := range t.namespaces {
		wide = append(wide, namespace.Name)
	}
	return t, wide, t.nonEmpty()
}

// complete fills in who asks and when, provided that the instances will honour the pause.
func (o *pauseOptions) complete(ctx context.Context, t target, observer *cluster.Observer, wide bool) (err error) {
	// Any object can fall back to the default environment.
	environments := []string{t.operator.DefaultEnvironment}
	for _, object := range t.objects {
		if claim, ok := sharding.ParseReference(object.Annotations[t.operator.Keys.Claim]); ok {
			environments = append(environments, claim.Environment)
		}
	}
	switch {
	case o.Resume:
	case wide:
		err = observer.Require(ctx, t.operator.Environments, "pause a namespace or an operator", func(i sharding.Instance) bool { return i.CanPauseAll })
	default:
		err = observer.Require(ctx, environments, "pause objects", func(i sharding.Instance) bool { return i.CanPause })
	}
	if err != nil {
		return err
	}
	o.Now = t.connection.ServerTime().UTC().Round(time.Second)
	if o.Since = o.Now; o.length > 0 {
		o.Until = o.Now.Add(o.length)
	}
	o.By, err = t.connection.User(ctx)
	return err
}

func (o *pauseOptions) result(changed bool) report.Result {
	switch {
	case !changed:
		return report.Unchanged
	case o.Resume:
		return report.Resumed
	default:
		return report.Paused
	}
}

// pauseWide changes the pauses of some namespaces, in one write.
func (o *pauseOptions) pauseWide(ctx context.Context, t target, observer *cluster.Observer, namespaces []string) ([]change, error) {
	if o.dryRun == cluster.ServerDryRun {
		return nil, errors.New("the API server cannot be asked about the pause of a namespace or an operator: use --dry-run=client")
	}
	changes := make([]change, len(namespaces))
	err := observer.EditPauses(ctx, o.dryRun, func(pauses sharding.Pauses) (_ sharding.Pauses, anyChanged bool) {
		for i, namespace := range namespaces {
			var changed bool
			pauses, changed = o.Apply(pauses, namespace)
			changes[i], anyChanged = change{object: scopeOf(t.operator, namespace), result: o.result(changed)}, anyChanged || changed
		}
		return pauses, anyChanged
	})
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("%w. This takes a developer's Roles. Without those, use --all -n NAMESPACE for the objects that exist now", err)
	}
	return changes, err
}

// scopeOf names a namespace, or the operator if that is empty, as the results name an object.
func scopeOf(operator cluster.Operator, namespace string) (scope cluster.Object) {
	if scope.Kind, scope.Name = cluster.NamespaceKind(), namespace; namespace == "" {
		scope.Kind, scope.Name = sharding.Kind{Kind: "Operator"}, operator.Name
	}
	return scope
}

// pauseObjects changes the objects' own pauses, and also returns the objects with the pauses that they have then.
func (o *pauseOptions) pauseObjects(ctx context.Context, t target) (changes []change, after []cluster.Object, _ error) {
	key, changes, after := t.operator.Keys.Pause(), make([]change, len(t.objects)), slices.Clone(t.objects)
	err := t.connection.Each(ctx, "Writing", t.objects, func(i int, object cluster.Object) error {
		changed, err := t.connection.Edit(ctx, object, o.dryRun, func(object cluster.Object) (sharding.Patch, error) {
			pauses, changed := o.Apply(sharding.ParsePauses(object.Annotations[key]), "")
			if after[i].Annotations = map[string]string{key: pauses.String()}; !changed {
				return nil, nil
			}
			return sharding.AnnotatePatch(t.operator.Subject(object), key, pauses.String()), nil
		})
		if err == nil {
			changes[i] = change{object: object, result: o.result(changed)}
		}
		return err
	})
	return changes, after, err
}

// warnOfUnpaused names the work that a pause of the whole operator cannot stop.
func (a *app) warnOfUnpaused(operator cluster.Operator, wide []string) {
	var names []string
	for _, c := range operator.Controllers {
		if c.Placement == sharding.OnLeader && strings.Contains(c.Name, ".") { // It is named by its Go type.
			names = append(names, terminal.Shorten(c.Name, 64))
		}
	}
	if slices.Contains(wide, "") && len(names) > 0 {
		a.term.Warnf("these Runnables are no controllers, so they go on: %s", terminal.List(names, 10))
	}
}

// tellWhatStaysPaused keeps a resume from seeming to have done more than it has. It is an
// error if a pause stays and none has ended.
func (a *app) tellWhatStaysPaused(judge report.Judge, objects []cluster.Object, wide []string, changes []change) error {
	var lines []string
	for _, namespace := range wide {
		for _, p := range judge.WidePauses() {
			if namespace == "" || p.Covers(namespace) {
				lines = append(lines, "this stays paused: "+p.Describe())
			}
		}
	}
	for _, object := range objects {
		for _, p := range judge.PausesOf(object, judge.Operator.DefaultEnvironment) {
			if p.Of == report.OfObject {
				lines = append(lines, fmt.Sprintf("%s stays paused, %s", object, p.Describe()))
			} else {
				lines = append(lines, "this stays paused: "+p.Describe())
			}
		}
	}
	slices.Sort(lines)
	for i, line := range slices.Compact(lines) {
		if i == namesShown {
			a.term.Warnf("and more, which \"%s get\" shows", a.program)
			break
		}
		a.term.Warnf("%s", line)
	}
	if len(lines) > 0 && !slices.ContainsFunc(changes, func(c change) bool { return c.result == report.Resumed }) {
		return errors.New("nothing was resumed. Name just what was paused, and add --force to end another person's pause")
	}
	return nil
}
