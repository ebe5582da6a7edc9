// Package shadow runs another build of an operator behind the proxy of package dryrun, and
// reports what that build would change.
package shadow

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Build is a command that starts an operator, and how to try it.
type Build struct {
	Command []string
	// Context names the one context of the kubeconfig that the command gets.
	Context string
	// AlsoRead has the namespaces that it may read besides those of its objects.
	AlsoRead      []string
	MaxReconciles int
	// Timeout is how long it may go without finishing a reconcile.
	Timeout time.Duration
	// ShowLogs prints all of its output, and not just the end after an error.
	ShowLogs bool

	// programs remembers what the command's executables are.
	programs child.Programs
}

// Check refuses a command that can be seen to write for real. It must come before [Build.Diff].
func (b *Build) Check() error {
	b.programs.Shadow = true
	// The library refuses these too, but code that runs before it could write already.
	for _, word := range b.Command {
		if name, _, _ := strings.Cut(word, "="); slices.Contains([]string{"--kubeconfig", "-kubeconfig", "KUBECONFIG"}, name) {
			return fmt.Errorf("with %q the command would reach the cluster past the proxy, and its writes would be real. Give --kubeconfig to diff, before --", word)
		}
	}
	if name := child.Isolator(b.Command); name != "" {
		return fmt.Errorf("%s does not pass on the variables that make a build a shadow, so it would join production and its writes would be real. Run the build's executable itself", name)
	}
	program, err := exec.LookPath(b.Command[0])
	if err != nil {
		return fmt.Errorf("cannot run the command: %w", err)
	}
	return b.programs.Check(program)
}

// Diff has the build reconcile what a selection names, and returns what it would change.
func (b *Build) Diff(ctx context.Context, f target.Finder, s *target.Selection) (report.Diff, error) {
	t, err := find(ctx, f, s)
	if err != nil {
		return report.Diff{}, err
	}
	record, secrets, err := b.run(ctx, t, s.Namespace)
	if err != nil {
		return report.Diff{}, err
	}
	return report.NewDiff(t.Operator, t.Objects, record, secrets), nil
}

// find is [target.Finder.Find], but also takes the kinds that are reconciled without a claim, if they are named.
func find(ctx context.Context, f target.Finder, s *target.Selection) (target.Target, error) {
	t, err := f.Find(ctx, s)
	if unclaimed, ok := errors.AsType[target.UnclaimedError](err); ok {
		operator := unclaimed.Target.Operator
		for _, c := range operator.Controllers {
			if _, known := cluster.FindKind(operator.Kinds, c.Kind); !known && c.Kind != (format.Kind{}) {
				operator.Kinds = append(slices.Clip(operator.Kinds), c.Kind)
			}
		}
		t, err = f.Choose(ctx, []cluster.Operator{operator}, s)
	}
	if err == nil && len(t.Objects) == 0 {
		err = errors.New("no object matches. Check the selector and --namespace, or add --all-namespaces")
	}
	return t, err
}
