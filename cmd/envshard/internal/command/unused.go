package command

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// refuseUnused fails if a flag was given that would have no effect. The global flags reach
// every command, and whoever types one believes that it does something.
func refuseUnused(cmd *cobra.Command, _ []string) (err error) {
	flags := cmd.Flags()
	given := func(name string) bool { return flags.Changed(name) }
	is := func(name, value string) bool { return given(name) && flags.Lookup(name).Value.String() == value }
	refuse := func(name, why string) {
		if err == nil && given(name) {
			err = fmt.Errorf("--%s would have no effect: %s", name, why)
		}
	}
	refuseGlobal := func(why string, but ...string) {
		cmd.InheritedFlags().VisitAll(func(flag *pflag.Flag) {
			if !slices.Contains(but, flag.Name) {
				refuse(flag.Name, why)
			}
		})
	}

	name := cmd.Name()
	if cmd.HasParent() && cmd.Parent().Name() == "completion" {
		name = "completion"
	}
	switch name {
	case "version", "completion":
		refuseGlobal(name + " talks to no cluster")
	case "adopt":
		refuseGlobal("adopt talks to no cluster", "operator", "lease-namespace")
	case "demo", "sandbox":
		refuseGlobal(name + " starts a private API server, and uses no other")
	case "release", "canary", "rbac":
		// An unset variable in a script must not widen these to the whole cluster.
		for _, limit := range []string{"namespace", "selector"} {
			if given(limit) && strings.TrimSpace(flags.Lookup(limit).Value.String()) == "" {
				return fmt.Errorf("--%s is empty, so it would limit nothing. Give it a value, or leave it out", limit)
			}
		}
	case "drain":
		refuse("namespace", "a replica has objects of every namespace. To choose among operators, use --operator and --lease-namespace")
	}
	// A command that only reads lets --all-namespaces win, as kubectl does. For one that writes, the slip would be dear.
	if flags.Lookup("dry-run") != nil && is("all-namespaces", "true") {
		refuse("namespace", "--all-namespaces covers every namespace. Give one of the two")
	}
	// A canary's plan has a timeout of its own, whether or not the command waits.
	if is("wait", "false") && (name != "canary" || given("abort")) {
		refuse("timeout", "--wait=false does not wait")
	}
	if is("undo", "true") {
		refuse("timeout", "--undo does not wait")
		refuse("wait", "--undo does not wait")
	}
	if is("clear", "true") {
		refuse("force", "--clear names no environment")
	}
	return err
}
