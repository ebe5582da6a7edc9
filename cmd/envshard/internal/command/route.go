package command

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/handover"
	"envshard.dev/envshard/cmd/envshard/internal/route"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/internal/protocol/format"
)

type routeOptions struct {
	target.Selection
	writing
	clear, force, wait bool
	timeout            time.Duration
}

func (a *app) routeCommand() *cobra.Command {
	o := routeOptions{timeout: 2 * time.Minute}
	cmd := &cobra.Command{
		Use:   "route (TYPE/NAME... | [TYPE] -l SELECTOR | namespace/NAME) (ENV[,ENV...] | --clear)",
		Short: "Say which environment is to have objects, and wait for the handover",
		Long: `Set the route of objects, or of a namespace, and wait for the handover.

A route is a list: the first environment that is present gets the object, and
if none is, the object waits for the last. A route stays until it is changed.
To have an object for a while, borrow it instead.`,
		Example: a.example(`# Give an object to staging, or to prod while staging is down
envshard route token/ci staging,prod

# Everything in a namespace that has no route of its own
envshard route namespace/team-a staging

# Take the routes off again
envshard route tokens -l app=billing --clear`),
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     a.completeRoute,
		RunE:                  func(cmd *cobra.Command, args []string) error { return a.route(cmd.Context(), &o, args) },
	}
	selectionFlags(cmd, &o.Selection)
	o.bind(cmd)
	cmd.Flags().BoolVar(&o.clear, "clear", false, "Remove the route.")
	cmd.Flags().BoolVar(&o.force, "force", false, "Accept an environment that has never run.")
	cmd.Flags().BoolVar(&o.wait, "wait", true, "Wait for the handover.")
	durationFlag(cmd, &o.timeout, "timeout", 0, "How long to wait for the handover.")
	return cmd
}

// parseArgs returns the route, which is empty with --clear.
func (o *routeOptions) parseArgs(args []string) (environments []string, err error) {
	if !o.clear {
		missing := errors.New("give an object and then an environment, as in \"token/ci staging\", or --clear")
		if len(args) == 0 || strings.Contains(args[len(args)-1], "/") {
			return nil, missing
		}
		if environments, err = format.ParseRoute(args[len(args)-1]); err != nil {
			return nil, err
		}
		args = args[:len(args)-1]
		if len(environments) == 0 || (o.Selector == "" && !o.All && len(args) == 1 && !strings.Contains(args[0], "/")) {
			return nil, missing
		}
	}
	return environments, o.Parse(args)
}

func (a *app) route(ctx context.Context, o *routeOptions, args []string) error {
	environments, err := o.parseArgs(args)
	if err != nil {
		return err
	}
	f, err := a.connect(ctx)
	if err != nil {
		return err
	}
	t, err := f.Find(ctx, &o.Selection)
	if err != nil {
		return err
	}
	r, err := route.New(t, environments, o.force)
	if err != nil {
		return err
	}
	observer, err := t.Connection.Observe(ctx, t.Operator)
	if err != nil {
		return err
	}
	changes, err := r.Write(ctx, o.dryRun)
	if err := errors.Join(err, o.print(a.term, t.Operator, changes)); err != nil || o.dry() || !o.wait {
		return err
	}
	return handover.Await(ctx, t, observer, o.timeout)
}
