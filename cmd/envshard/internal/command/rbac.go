package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/roles"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
)

func (a *app) rbacCommand() *cobra.Command {
	var kinds []string
	output := terminal.YAML
	cmd := &cobra.Command{
		Use:   "rbac [production|developer|viewer|tenant]",
		Short: "Print the least Roles for production, a developer, a viewer or a team",
		Long: `Print the least Roles that the library and this CLI need. What the reconciler
itself reads and writes comes on top. Production also gets a FlowSchema, so that
a busy operator still renews its Leases in time.

A developer can borrow objects, and must be trusted with production. A viewer only
looks. A tenant can also pause and route the objects of one namespace.

With --namespace, the developer may change objects only in that namespace, and the
viewer sees no others.`,
		Example: a.example(`# For a developer who is to borrow objects in team-a
envshard rbac developer -n team-a --lease-namespace courier-system | kubectl apply -f -

# For a team that is to look after its own objects
envshard rbac tenant -n team-a --lease-namespace courier-system | kubectl apply -f -

# Before the operator has ever run. With KIND as PLURAL.GROUP, this needs no cluster
envshard rbac --operator courier --lease-namespace courier-system --kind tokens.courier.envshard.dev`),
		ValidArgs: []string{string(roles.Production), string(roles.Developer), string(roles.Viewer), string(roles.Tenant)},
		RunE: func(cmd *cobra.Command, args []string) error {
			audiences := []roles.Audience{roles.Production, roles.Developer}
			if who := roles.Audience(strings.ToLower(strings.TrimSpace(strings.Join(args, " ")))); slices.Contains(cmd.ValidArgs, string(who)) {
				audiences = []roles.Audience{who}
			} else if who != "" {
				return fmt.Errorf("there are no Roles for %q: say production, developer, viewer or tenant, or nothing for the first two", who)
			}
			switch namespace := *a.kube.Namespace; {
			case namespace == "" && audiences[0] == roles.Tenant:
				return errors.New("name the tenant's namespace with --namespace")
			case namespace != "" && slices.Equal(audiences, []roles.Audience{roles.Production}):
				return errors.New("--namespace would have no effect: production's Roles cover every namespace")
			}
			operator, err := a.operatorForRoles(cmd.Context(), kinds)
			if err != nil {
				return err
			}
			if audiences[0] == roles.Tenant && *a.kube.Namespace == operator.LeaseNamespace {
				return fmt.Errorf("%s has the operator's Leases, so it can be no tenant's namespace", operator.LeaseNamespace)
			}
			return a.printRoles(operator, audiences, output)
		},
	}
	outputFlag(cmd, &output, terminal.JSON, terminal.YAML)
	cmd.Flags().StringSliceVar(&kinds, "kind", nil, "A kind that the operator reconciles, as in tokens.courier.envshard.dev, if no Lease says so yet.")
	return cmd
}

func (a *app) operatorForRoles(ctx context.Context, kinds []string) (cluster.Operator, error) {
	if err := a.cleanNames(); err != nil {
		return cluster.Operator{}, err
	}
	if len(kinds) > 0 && a.operator != "" && a.leaseNamespace != "" {
		return a.operatorFromFlags(ctx, kinds)
	}
	f, err := a.connect(ctx)
	if err != nil {
		return cluster.Operator{}, err
	}
	operators, err := f.Described(ctx, kinds)
	if err != nil {
		return cluster.Operator{}, err
	}
	if len(operators) > 1 {
		return cluster.Operator{}, target.Ambiguous(operators)
	}
	if !operators[0].Named {
		a.term.Warnf("the kinds are from the Leases in %q, and anybody may create a Lease. Read these Roles before you apply them.", operators[0].LeaseNamespace)
	}
	return operators[0], nil
}

// operatorFromFlags asks the cluster about the kinds if there is one, but can
// do without: Roles are often written before the CRD is installed.
func (a *app) operatorFromFlags(ctx context.Context, typedKinds []string) (cluster.Operator, error) {
	operator := target.Unleased(a.operator, a.leaseNamespace)
	f, unreachable := a.connect(ctx)
	for _, typed := range typedKinds {
		kind, err := format.Kind{}, unreachable
		if err == nil {
			kind, err = f.Connection.Kind(typed)
		}
		if err != nil {
			resource := schema.ParseGroupResource(strings.TrimSpace(typed))
			if resource.Group == "" || len(validation.IsDNS1123Subdomain(resource.String())) > 0 {
				return operator, fmt.Errorf("--kind %q is not PLURAL.GROUP, and cannot be looked up: %w", typed, err)
			}
			a.term.Warnf("%s cannot be looked up, and is taken as PLURAL.GROUP.", resource)
			kind = format.Kind{Group: resource.Group, Resource: resource.Resource, Namespaced: true}
		}
		operator.Kinds = append(operator.Kinds, kind)
	}
	return operator, nil
}

func (a *app) printRoles(operator cluster.Operator, audiences []roles.Audience, output terminal.Format) error {
	// JSON has no comments.
	comment := func(line string) { a.term.Notef("%s", line) }
	if output == terminal.YAML {
		comment = func(line string) { a.term.Printf(terminal.Plain, "%s", strings.TrimSpace("# "+line)) }
	}
	list := struct {
		APIVersion string          `json:"apiVersion"`
		Kind       string          `json:"kind"`
		Items      []metav1.Object `json:"items"`
	}{APIVersion: "v1", Kind: "List"}

	comment(fmt.Sprintf("What the envshard library and CLI need for %s.", operator.Name))
	if audiences[0] == roles.Production || audiences[0] == roles.Developer {
		comment("Whatever its reconcilers read and write comes on top, for a developer as for production.")
	}
	for _, audience := range audiences {
		comment("")
		for _, line := range roles.Notes(audience, operator, *a.kube.Namespace) {
			comment(line)
		}
		for _, role := range roles.For(audience, operator, *a.kube.Namespace) {
			list.Items = append(list.Items, &role)
		}
	}
	if slices.Contains(audiences, roles.Production) {
		comment("")
		comment("The FlowSchema and its priority level keep the renewals of Leases from waiting")
		comment("behind the operator's other requests. They need no binding.")
		list.Items = append(list.Items, roles.FlowControl(operator)...)
	}
	return terminal.Encode(a.term, output, list)
}
