package command

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/internal/launch"
)

// alsoRead has the namespaces that a build may read besides those of its objects.
type alsoRead []string

const everyNamespace = "*"

func (r *alsoRead) bind(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar((*[]string)(r), "also-read", nil, "Namespaces that the build's cache needs besides those of the objects, or '*' for all.")
}

func (r alsoRead) check() error {
	for i, text := range r {
		if r[i] = strings.TrimSpace(text); r[i] != everyNamespace {
			if err := cleanName("--also-read", &r[i], r[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// variable limits a build's cache to the namespaces that a target's objects are in, or can appear in.
// Its value is empty for no limit: the children of a cluster-scoped object may be anywhere.
func (r alsoRead) variable(t target) string {
	namespaces := slices.DeleteFunc(slices.Clone(r), func(name string) bool { return name == "" })
	for _, scope := range t.scopes {
		if !scope.Kind.Namespaced || scope.Namespace == "" {
			scope.Namespace = everyNamespace
		}
		namespaces = append(namespaces, scope.Namespace)
	}
	if slices.Sort(namespaces); slices.Contains(namespaces, everyNamespace) {
		namespaces = nil
	}
	return launch.NamespacesVariable + "=" + strings.Join(slices.Compact(namespaces), ",")
}
