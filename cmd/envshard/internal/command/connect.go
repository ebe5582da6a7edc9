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

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/internal/protocol/format"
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
	flags.StringVar(&a.leaseNamespace, "lease-namespace", "", "The namespace of the operator's Leases, which is then trusted. Defaults to $"+child.LeaseNamespaceVariable+".")

	completeFlag(root, "operator", a.completeOperators(func(o cluster.Operator) string { return o.Name }))
	completeFlag(root, "lease-namespace", a.completeOperators(func(o cluster.Operator) string { return o.LeaseNamespace }))
	completeFlag(root, "namespace", a.completeNamespaces)
	completeFlag(root, "context", a.completeContexts)
}

// cleanNames reads the global flags as people type them.
func (a *app) cleanNames() error {
	if a.leaseNamespace == "" {
		if err := cleanName("$"+child.LeaseNamespaceVariable, &a.leaseNamespace, strings.TrimSpace(os.Getenv(child.LeaseNamespaceVariable))); err != nil {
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
	if *name, err = format.ParseName(text); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}

func (a *app) connect(ctx context.Context) (f target.Finder, _ error) {
	if err := a.cleanNames(); err != nil {
		return f, err
	}
	config, err := a.kube.ToRESTConfig()
	if err != nil {
		return f, fmt.Errorf("cannot read the kubeconfig: %w", err)
	}
	if err := a.refuseFallback(config.Host); err != nil {
		return f, err
	}
	connection, err := cluster.Connect(ctx, config, a.kube.ToRESTMapper, a.version, a.term)
	return target.Finder{
		Connection: connection, Operator: a.operator, LeaseNamespace: a.leaseNamespace, Kubeconfig: a.kube.ToRawKubeConfigLoader(), Invocation: a.invocation(),
	}, err
}

// findOperators connects, and returns at least one.
func (a *app) findOperators(ctx context.Context) (target.Finder, []cluster.Operator, error) {
	f, err := a.connect(ctx)
	if err != nil {
		return f, nil, err
	}
	operators, err := f.Operators(ctx)
	return f, operators, err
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
