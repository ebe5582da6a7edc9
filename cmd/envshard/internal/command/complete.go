package command

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
)

// completionTimeout keeps a shell from hanging on a slow cluster. It gives way to --request-timeout.
const completionTimeout = 5 * time.Second

// offer returns the words that go on from prefix, and are safe on a command line.
func offer(words []string, prefix string) ([]string, cobra.ShellCompDirective) {
	words = slices.DeleteFunc(words, func(w string) bool { return !strings.HasPrefix(w, prefix) || terminal.ShellLine(w) != w })
	slices.Sort(words)
	directive := cobra.ShellCompDirectiveNoFileComp
	if slices.ContainsFunc(words, func(w string) bool { return strings.HasSuffix(w, "/") }) {
		directive |= cobra.ShellCompDirectiveNoSpace
	}
	return slices.Compact(words), directive
}

// lookUp offers what find finds. A completion has nowhere to show an error.
func (a *app) lookUp(cmd *cobra.Command, prefix string, find func(context.Context, *cluster.Connection, []cluster.Operator) []string) ([]string, cobra.ShellCompDirective) {
	timeout, _ := clientcmd.ParseTimeout(*a.kube.Timeout) // A bad one fails below.
	ctx, cancel := context.WithTimeout(cmd.Context(), cmp.Or(timeout, completionTimeout))
	defer cancel()
	f, err := a.connect(ctx)
	if err != nil {
		return offer(nil, prefix)
	}
	operators, _ := f.Connection.Operators(ctx, a.operator, a.leaseNamespace)
	return offer(find(ctx, f.Connection, operators), prefix)
}

func (a *app) completeOperators(word func(cluster.Operator) string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		return a.lookUp(cmd, prefix, func(_ context.Context, _ *cluster.Connection, operators []cluster.Operator) (words []string) {
			for _, operator := range operators {
				words = append(words, word(operator))
			}
			return words
		})
	}
}

func (a *app) completeEnvironments(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return a.lookUp(cmd, prefix, func(_ context.Context, _ *cluster.Connection, operators []cluster.Operator) (words []string) {
		for _, operator := range operators {
			words = append(words, operator.Environments...)
		}
		return words
	})
}

// completeInstances offers the identities and the pods of the instances that work.
func (a *app) completeInstances(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return offer(nil, prefix)
	}
	return a.lookUp(cmd, prefix, func(ctx context.Context, connection *cluster.Connection, operators []cluster.Operator) (words []string) {
		for _, operator := range operators {
			observer, err := connection.Observe(ctx, operator)
			if err != nil {
				continue
			}
			if snapshot, err := observer.Snapshot(); err == nil {
				for environment, i := range snapshot.Instances() {
					if i.Role == format.Working && snapshot.Liveness(environment, i) != cluster.Stopped {
						words = append(words, i.ID, i.Host)
					}
				}
			}
		}
		return words
	})
}

func (a *app) completeNamespaces(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return a.lookUp(cmd, prefix, func(ctx context.Context, connection *cluster.Connection, _ []cluster.Operator) []string {
		return a.names(ctx, connection, cluster.NamespaceKind(), "")
	})
}

func (a *app) completeContexts(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	config, _ := a.kube.ToRawKubeConfigLoader().RawConfig()
	return offer(slices.Collect(maps.Keys(config.Contexts)), prefix)
}

// completeObjects offers the operators' types, and after one the names of its objects.
func (a *app) completeObjects(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return a.lookUp(cmd, prefix, func(ctx context.Context, connection *cluster.Connection, operators []cluster.Operator) (words []string) {
		typed, _, hasType := strings.Cut(prefix, "/")
		lead := typed + "/"
		if len(args) > 0 && !strings.Contains(args[0], "/") {
			typed, lead, hasType = args[0], "", true
		}
		if hasType {
			if kind, err := connection.Kind(typed); err == nil {
				return a.names(ctx, connection, kind, lead)
			}
			return nil
		}
		for _, operator := range operators {
			for _, kind := range operator.Kinds {
				words = append(words, strings.ToLower(kind.Kind)+"/")
			}
		}
		return append(words, "namespace/")
	})
}

func (a *app) completeRoute(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 1 || (len(args) == 1 && strings.Contains(args[0], "/")) || cmd.Flags().Changed("selector") {
		return a.completeEnvironments(cmd, args, prefix)
	}
	return a.completeObjects(cmd, args, prefix)
}

func (a *app) names(ctx context.Context, connection *cluster.Connection, kind format.Kind, lead string) (words []string) {
	namespace, _, _ := a.kube.ToRawKubeConfigLoader().Namespace()
	mirror := connection.NewMirror()
	_ = mirror.Add(ctx, cluster.Scope{Kind: kind, Namespace: namespace}) // Then there is nothing to offer.
	for _, object := range mirror.Objects(kind) {
		words = append(words, lead+object.Name)
	}
	return words
}
