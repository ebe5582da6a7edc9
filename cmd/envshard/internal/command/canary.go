package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/cmd/envshard/internal/canary"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/rollout"
)

type canaryOptions struct {
	output              terminal.Format
	percent, steps      percentages
	selector            string
	abort, wait, dryRun bool
	interval, timeout   time.Duration
}

// percentages is a flag that takes some, in rising order.
type percentages []int

func (p *percentages) Type() string   { return "percent" }
func (p *percentages) String() string { return strings.Trim(fmt.Sprint([]int(*p)), "[]") }

func (p *percentages) Set(text string) (err error) {
	*p, err = rollout.ParseSteps(text)
	return err
}

func (a *app) canaryCommand() *cobra.Command {
	o := canaryOptions{interval: rollout.DefaultInterval, timeout: rollout.DefaultTimeout}
	cmd := &cobra.Command{
		Use:   "canary [ENVIRONMENT] [--percent N | --steps N,N... | --abort] [-n NAMESPACE] [-l SELECTOR]",
		Short: "Give an environment a percentage of the objects, and compare it with the default",
		Long: `Give an environment a percentage of the objects that have no route, in every
namespace unless -n names one. With no flag, show it beside the default environment.

The plan is stored in the cluster, where the default environment's leader carries
it out. If the canary is worse, the leader takes every object back, also long after
this command has ended. --steps follows the rollout, and exits with 1 if it goes back.

To finish, upgrade the default environment, run --abort, and remove the canary.`,
		Example: a.example(`# Try a tenth of the objects, look, and take them back
envshard canary next --percent 10
envshard canary next
envshard canary --abort

# Go up step by step
envshard canary next --steps 1,10,50,100 --interval 5m

# List what half of one team's objects would be
envshard canary next --percent 50 -n team-b --dry-run`),
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return fmt.Errorf("name one environment. A percentage goes after --percent, as in: %s canary %s --percent 10", a.program, args[0])
			}
			if err := o.complete(cmd.Flags().Changed); err != nil {
				return err
			}
			session, err := a.findCanary(cmd.Context(), o, args)
			if err != nil {
				return err
			}
			return canaryRun{a, o, session}.run(cmd.Context())
		},
	}
	cmd.Flags().Var(&o.percent, "percent", "Give it this percentage.")
	cmd.Flags().Var(&o.steps, "steps", "Go up through these percentages, as in 1,10,50,100.")
	cmd.Flags().BoolVar(&o.abort, "abort", false, "Go back to 0.")
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "Limit it to the objects with these labels, as in tier=test.")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "List the objects that would move, and change nothing.")
	cmd.Flags().BoolVar(&o.wait, "wait", true, "Wait until the objects have moved, or with --steps until the rollout has ended.")
	durationFlag(cmd, &o.interval, "interval", time.Second, "How long to watch each step once its objects have moved, and at least one lease duration.")
	durationFlag(cmd, &o.timeout, "timeout", time.Second, "How long to wait while no object moves, or the canary is away.")
	outputFlag(cmd, &o.output, terminal.JSON, terminal.YAML)
	return cmd
}

// complete refuses every flag that would have no effect, and reads --percent 0 as --abort.
func (o *canaryOptions) complete(given func(flag string) bool) (err error) {
	modes := min(len(o.percent), 1) + min(len(o.steps), 1)
	if o.abort {
		modes++
	}
	if slices.Equal(o.percent, percentages{0}) {
		o.percent, o.abort = nil, true
	}
	switch {
	case modes > 1:
		return errors.New("give only one of --percent, --steps and --abort")
	case len(o.percent) > 1:
		return errors.New("--percent takes one number. For several, use --steps")
	case len(o.steps) > 0 && o.steps[0] == 0:
		return errors.New("--steps must begin above 0")
	case given("interval") && (modes == 0 || o.abort):
		return errors.New("--interval goes with --steps, or with a --percent above 0")
	case modes == 0 && (o.dryRun || given("wait")):
		return errors.New("--dry-run and --wait go with --percent, --steps or --abort")
	case o.dryRun && given("wait"):
		return errors.New("--dry-run has nothing to wait for: leave out --wait")
	}
	if o.selector, err = rollout.ParseSelector(o.selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	return nil
}

// plan has no step unless the flags give some.
func (o canaryOptions) plan(scope rollout.Scope) rollout.Plan {
	return rollout.Plan{
		Steps: slices.Concat(o.percent, o.steps), Scope: scope,
		Interval: metav1.Duration{Duration: o.interval}, Timeout: metav1.Duration{Duration: o.timeout},
	}
}

func (a *app) findCanary(ctx context.Context, o canaryOptions, args []string) (_ *canary.Session, err error) {
	var name string
	if len(args) > 0 {
		if name, err = format.ParseName(args[0]); err != nil {
			return nil, err
		}
	} else if len(o.percent)+len(o.steps) > 0 {
		return nil, canary.NeedsName(a.program)
	}
	f, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	// The namespace of the kubeconfig's context limits nothing: only the flag does.
	return canary.Find(ctx, f, name, rollout.Scope{Namespace: *a.kube.Namespace, Selector: o.selector}, o.timeout)
}
