package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/sharding"
)

// The variables that an operator reads too.
const (
	environmentVariable        = "ENVSHARD_ENVIRONMENT"
	defaultEnvironmentVariable = "ENVSHARD_DEFAULT_ENVIRONMENT"
	lentToVariable             = "ENVSHARD_LENT_TO"
	leaseNamespaceVariable     = "ENVSHARD_LEASE_NAMESPACE"
)

func (a *app) globalFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	a.kube.AddFlags(flags)
	// All of kubectl's flags work, but a screenful of them would bury ours.
	flags.VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = !slices.Contains([]string{"kubeconfig", "context", "namespace", "as", "request-timeout"}, flag.Name)
	})
	flags.Lookup("request-timeout").Usage = "How long to wait for one answer. 0 means 5s for the first, and 30s after that."
	flags.Lookup("as").Usage = "Username to impersonate. kubectl's other connection flags work too."
	flags.StringVar(&a.operator, "operator", "", "The operator's name, if there are several.")
	flags.StringVar(&a.leaseNamespace, "lease-namespace", "", "The namespace of the operator's Leases, which is then trusted. Defaults to $"+leaseNamespaceVariable+".")

	completeFlag(root, "operator", a.completeOperators(func(o cluster.Operator) string { return o.Name }))
	completeFlag(root, "lease-namespace", a.completeOperators(func(o cluster.Operator) string { return o.LeaseNamespace }))
	completeFlag(root, "namespace", a.completeNamespaces)
	completeFlag(root, "context", a.completeContexts)
}

// cleanNames reads the global flags as people type them.
func (a *app) cleanNames() error {
	if a.leaseNamespace == "" {
		if err := cleanName("$"+leaseNamespaceVariable, &a.leaseNamespace, strings.TrimSpace(os.Getenv(leaseNamespaceVariable))); err != nil {
			return err
		}
	}
	*a.kube.Context = strings.TrimSpace(*a.kube.Context)
	return cmp.Or(
		cleanName("--lease-namespace", &a.leaseNamespace, a.leaseNamespace),
		cleanName("--operator", &a.operator, a.operator),
		cleanName("--namespace", a.kube.Namespace, *a.kube.Namespace))
}

func cleanName(source string, name *string, text string) (err error) {
	if text == "" {
		return nil
	}
	if *name, err = sharding.ParseName(text); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}

func (a *app) connect(ctx context.Context) (*cluster.Connection, error) {
	if err := a.cleanNames(); err != nil {
		return nil, err
	}
	config, err := a.kube.ToRESTConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot read the kubeconfig: %w", err)
	}
	if err := a.refuseFallback(config.Host); err != nil {
		return nil, err
	}
	return cluster.Connect(ctx, config, a.version, a.term)
}

// refuseFallback keeps client-go from trying whatever is on localhost:8080,
// as it does when the kubeconfig leads to no cluster.
func (a *app) refuseFallback(host string) error {
	raw, _ := a.kube.ToRawKubeConfigLoader().RawConfig() // ToRESTConfig has read it.
	for _, named := range raw.Clusters {
		if named.Server == host {
			return nil
		}
	}
	switch {
	case *a.kube.APIServer != "", host != clientcmd.ClusterDefaults.Server:
		return nil
	case len(raw.Clusters) > 0:
		return errors.New("the kubeconfig has no current context with a cluster. Choose one with --context")
	default:
		return fmt.Errorf("no cluster is configured. Set KUBECONFIG or --kubeconfig, or start one with \"%s sandbox\"", a.program)
	}
}

// contextName is empty if no kubeconfig is in use, as in a pod.
func (a *app) contextName() string {
	raw, _ := a.kube.ToRawKubeConfigLoader().RawConfig() // connect has read it.
	return cmp.Or(*a.kube.Context, raw.CurrentContext)
}

// noOperator is the error for a search that found no Lease.
func (a *app) noOperator() error {
	what, where := "an operator built on envshard", "any namespace"
	if a.operator != "" {
		what = fmt.Sprintf("the operator %q", a.operator)
	}
	if a.leaseNamespace != "" {
		where = fmt.Sprintf("the namespace %q", a.leaseNamespace)
	}
	return fmt.Errorf("found no Lease of %s in %s. Has it been started in this cluster?", what, where)
}

// explainNoOperator is noOperator, unless the operator's instances wait for an old leader.
func (a *app) explainNoOperator(ctx context.Context, connection *cluster.Connection) error {
	if outsider := connection.Outsider(ctx, a.operator, a.leaseNamespace); outsider != nil {
		return fmt.Errorf("%s. Instances with envshard wait until it has stopped, and until then there is nothing to show or to change", outsider)
	}
	return a.noOperator()
}

func ambiguous(operators []cluster.Operator) error {
	var names []string
	for _, operator := range operators {
		names = append(names, operator.String())
	}
	return errors.New("several operators fit: " + strings.Join(names, ", ") + ". Choose one with --operator and --lease-namespace")
}

func (a *app) invocation() report.Invocation {
	i := report.Invocation{Program: strings.Fields(a.program)}
	for _, flag := range [][]string{
		{"--kubeconfig", *a.kube.KubeConfig}, {"--context", *a.kube.Context},
		{"--cluster", *a.kube.ClusterName}, {"--server", *a.kube.APIServer}, {"--as", *a.kube.Impersonate},
	} {
		if flag[1] != "" {
			i.Flags = append(i.Flags, flag...)
		}
	}
	return i
}

// judge returns a judge of the objects in a mirror that has their namespaces.
func (a *app) judge(connection *cluster.Connection, snapshot *cluster.Snapshot, mirror *cluster.Mirror) report.Judge {
	return report.Judge{
		Snapshot: snapshot, NamespaceRoutes: mirror.NamespaceRoutes(snapshot.Operator),
		ServerTime: connection.ServerTime(), Invocation: a.invocation(),
	}
}
