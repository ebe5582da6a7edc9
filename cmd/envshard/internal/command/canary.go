package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/sharding"
)

type canaryOptions struct {
	output            terminal.Format
	percent, steps    percentages
	abort, wait       bool
	interval, timeout time.Duration
}

// percentages is a flag that takes some, in rising order.
type percentages []int

func (p *percentages) Type() string   { return "percent" }
func (p *percentages) String() string { return strings.Trim(fmt.Sprint([]int(*p)), "[]") }

func (p *percentages) Set(text string) error {
	*p = nil
	for word := range strings.FieldsSeq(strings.NewReplacer(",", " ", "%", " ").Replace(text)) {
		n, err := strconv.Atoi(word)
		switch {
		case err != nil || n < 0 || n > 100:
			return fmt.Errorf("%q is not a whole number from 0 to 100", word)
		case len(*p) > 0 && n <= slices.Max(*p):
			return errors.New("each percentage must be higher than the one before")
		}
		*p = append(*p, n)
	}
	if len(*p) == 0 {
		return errors.New("give a whole number from 0 to 100")
	}
	return nil
}

func (a *app) canaryCommand() *cobra.Command {
	o := canaryOptions{interval: 5 * time.Minute, timeout: 2 * time.Minute}
	cmd := &cobra.Command{
		Use:   "canary ENVIRONMENT [--percent N | --steps N,N... | --abort]",
		Short: "Give an environment a percentage of the objects, and compare it with the default",
		Long: `Give an environment a percentage of the objects that have no route. A higher
percentage only adds objects. While the canary is absent, the default has them all.
With no flag, show the two side by side.

--steps goes up while the canary is no worse than the default. Otherwise it goes
back to 0, says why and exits with 1. If it is interrupted, the percentage stays.

To finish, upgrade the default environment, run --abort, and remove the canary.`,
		Example: a.example(`# Try a tenth of the objects, look, and take them back
envshard canary next --percent 10
envshard canary next
envshard canary next --abort

# Go up by itself
envshard canary next --steps 1,10,50,100 --interval 5m`),
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch modes := min(len(o.percent), 1) + min(len(o.steps), 1); {
			case len(args) > 1:
				return fmt.Errorf("name one environment. A percentage goes after --percent, as in: %s canary %s --percent 10", a.program, args[0])
			case len(args) == 0:
				return fmt.Errorf("name the canary's environment. \"%s status\" lists the environments", a.program)
			case modes > 1 || (modes > 0 && o.abort):
				return errors.New("give only one of --percent, --steps and --abort")
			case len(o.percent) > 1:
				return errors.New("--percent takes one number. For several, use --steps")
			case len(o.steps) > 0 && o.steps[0] == 0:
				return errors.New("--steps must begin above 0")
			case len(o.steps) == 0 && cmd.Flags().Changed("interval"):
				return errors.New("--interval goes with --steps")
			}
			return a.canary(cmd.Context(), o, args[0])
		},
	}
	cmd.Flags().Var(&o.percent, "percent", "Give it this percentage.")
	cmd.Flags().Var(&o.steps, "steps", "Go up through these percentages, as in 1,10,50,100.")
	cmd.Flags().BoolVar(&o.abort, "abort", false, "Go back to 0.")
	cmd.Flags().BoolVar(&o.wait, "wait", true, "With --percent or --abort, wait until the objects have moved.")
	durationFlag(cmd, &o.interval, "interval", time.Second, "How long to watch each step once its objects have moved, and at least one lease duration.")
	durationFlag(cmd, &o.timeout, "timeout", time.Second, "How long to wait while no object moves.")
	outputFlag(cmd, &o.output, terminal.JSON, terminal.YAML)
	return cmd
}

func (a *app) canary(ctx context.Context, o canaryOptions, typed string) error {
	name, err := sharding.ParseName(typed)
	if err != nil {
		return err
	}
	c, err := a.findCanary(ctx, name, o)
	if err != nil {
		return err
	}
	switch {
	case len(o.steps) > 0:
		return c.rollOut(ctx)
	case o.abort:
		return c.change(ctx, 0)
	case len(o.percent) > 0:
		return c.change(ctx, o.percent[0])
	}
	snapshot, err := c.observer.Settle(ctx, (&reading{timeout: o.timeout}).patience())
	if err != nil {
		return err
	}
	if err := c.checkExists(snapshot); err != nil {
		return err
	}
	if err := c.follow(ctx); err != nil {
		return err
	}
	now, _ := c.count(snapshot)
	return c.print(now.Compare(name, nil))
}

// change sets one percentage. Going back to 0 waits for nothing before it writes.
func (c *canary) change(ctx context.Context, percent int) error {
	next := sharding.Canary{Environment: c.name, Percent: percent}
	if percent > 0 {
		start, err := c.prepare(ctx)
		if err != nil {
			return err
		}
		next.Before = start.Baseline()
	} else if s, err := c.observer.Snapshot(); err == nil && s.Canary.Percent == 0 && s.UnreadableCanary == nil {
		// There is nothing to end, so a name that is not known is a mistake.
		if err := c.checkExists(s); err != nil {
			return err
		}
	}
	if err := c.observer.SetCanary(ctx, next, c.checkNoOther); err != nil {
		return err
	}
	if !c.wait && !c.output.Structured() {
		c.term.Printf(terminal.Plain, "%s is at %d%%", c.name, percent)
		return nil
	}
	now, err := c.awaitMoves(ctx, nil)
	switch {
	case err != nil:
		return err
	case c.output.Structured():
		return c.print(now.Compare(c.name, nil))
	}
	c.term.Printf(terminal.Plain, "%s", headline(now.Compare(c.name, nil)))
	return nil
}

func headline(c report.Comparison) string {
	return fmt.Sprintf("%s is at %d%%, with %d of %s", c.Canary.Environment, c.Percent, c.Canary.Objects, terminal.Count(c.Canary.Objects+c.Default.Objects, "object"))
}

func (c *canary) print(comparison report.Comparison) error {
	if c.output.Structured() {
		return terminal.Encode(c.term, c.output, comparison)
	}
	rows := [][]string{
		{"ENVIRONMENT"}, {"Version"}, {"Instances"}, {"Crashes"}, {"Objects"}, {"Failing objects"},
		{"Reconciles/s"}, {"Errors/s"}, {"Writes/min for each object"}, {"Write wars"},
	}
	for role, s := range []report.Side{comparison.Canary, comparison.Default} {
		for i, cell := range []string{
			s.Environment + []string{" (canary)", " (default)"}[role], terminal.Shorten(strings.Join(s.Versions, ", "), 40),
			strconv.Itoa(s.Instances), strconv.Itoa(s.Crashes), strconv.Itoa(s.Objects), strconv.Itoa(s.Failing),
			tenths(s.Reconciles), tenths(s.Errors), tenths(s.WritesPerObject), strconv.Itoa(s.Wars),
		} {
			rows[i] = append(rows[i], cell)
		}
	}
	c.term.Printf(terminal.Heading, "%s", headline(comparison))
	c.term.Table(rows)
	c.printProblems(comparison.Problems, true)
	return nil
}
