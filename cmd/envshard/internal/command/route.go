package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/sharding"
)

type routeOptions struct {
	selection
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
	o.selection.bind(cmd)
	o.writing.bind(cmd)
	cmd.Flags().BoolVar(&o.clear, "clear", false, "Remove the route.")
	cmd.Flags().BoolVar(&o.force, "force", false, "Accept an environment that has never run.")
	cmd.Flags().BoolVar(&o.wait, "wait", true, "Wait for the handover.")
	durationFlag(cmd, &o.timeout, "timeout", 0, "How long to wait for the handover.")
	return cmd
}

// parseArgs returns the route, which is empty with --clear.
func (o *routeOptions) parseArgs(args []string) (route []string, err error) {
	if !o.clear {
		missing := errors.New("give an object and then an environment, as in \"token/ci staging\", or --clear")
		if len(args) == 0 || strings.Contains(args[len(args)-1], "/") {
			return nil, missing
		}
		if route, err = sharding.ParseRoute(args[len(args)-1]); err != nil {
			return nil, err
		}
		args = args[:len(args)-1]
		if len(route) == 0 || (o.selector == "" && !o.all && len(args) == 1 && !strings.Contains(args[0], "/")) {
			return nil, missing
		}
	}
	return route, o.parse(args)
}

func (a *app) route(ctx context.Context, o *routeOptions, args []string) error {
	route, err := o.parseArgs(args)
	if err != nil {
		return err
	}
	t, err := a.find(ctx, &o.selection)
	if err != nil {
		return err
	}
	carriers, err := t.routeCarriers(o.clear)
	if err != nil {
		return err
	}
	observer, err := t.connection.Observe(ctx, t.operator)
	if err != nil {
		return err
	}
	if !o.force {
		if err := checkEnvironments(t.operator, route); err != nil {
			return err
		}
	}

	key, value := t.operator.Keys.Route, strings.Join(route, ",")
	changes := make([]change, len(carriers))
	err = t.connection.Each(ctx, "Routing", carriers, func(i int, object cluster.Object) error {
		changed, err := t.connection.Edit(ctx, object, o.dryRun, func(object cluster.Object) (sharding.Patch, error) {
			if current, set := object.Annotations[key]; current == value && set == (value != "") {
				return nil, nil
			}
			return sharding.AnnotatePatch(t.operator.Subject(object), key, value), nil
		})
		switch {
		case err != nil:
		case !changed:
			changes[i] = change{object, report.Unchanged, ""}
		case o.clear:
			changes[i] = change{object, report.Unrouted, ""}
		default:
			changes[i] = change{object, report.Routed, value}
		}
		return err
	})
	if err := errors.Join(err, o.print(a.term, t.operator, changes)); err != nil || o.dry() || !o.wait {
		return err
	}
	return a.awaitHandover(ctx, t, observer, o.timeout)
}

// routeCarriers returns what is to carry the route, if it may be written.
func (t target) routeCarriers(clearing bool) ([]cluster.Object, error) {
	if err := t.nonEmpty(); err != nil {
		return nil, err
	}
	carriers := t.objects
	if len(t.namespaces) > 0 {
		carriers = t.namespaces
	}
	// The usual key follows from the operator's name, so a stranger's Lease has
	// no say in which annotation we set. Less than a claim will do for that one.
	key := t.operator.Keys.Route
	usualKey := key == sharding.DefaultKeys(t.operator.Name).Route
	for _, carrier := range carriers {
		// A route to an absent environment costs an object its claim, and must still be undone.
		_, routed := carrier.Annotations[key]
		// A namespace has no claim as a rule, so the objects in it speak for it.
		vouched := len(t.namespaces) > 0 &&
			slices.ContainsFunc(t.objects, func(o cluster.Object) bool { return o.Namespace == carrier.Name && t.operator.Claimed(o) })
		if usualKey && (clearing || routed || vouched) {
			continue
		}
		if err := t.operator.Trust(carrier); err != nil {
			return nil, err
		}
	}
	return carriers, nil
}

func checkEnvironments(operator cluster.Operator, route []string) error {
	for _, name := range route {
		if !slices.Contains(operator.Environments, name) {
			nearest, _ := report.Nearest(name, operator.Environments)
			return fmt.Errorf("%s has no environment %q. Did you mean %q? These exist: %s. To route to one that has yet to start, add --force",
				operator.Name, name, nearest, strings.Join(operator.Environments, ", "))
		}
	}
	return nil
}
