// Package command is envshard's command line: flags, wiring and printing.
package command

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// An app is what the commands share.
type app struct {
	streams genericiooptions.IOStreams
	term    *terminal.Terminal
	version string
	// program is how the user calls us: "envshard" or "kubectl envshard".
	program string

	kube                     *genericclioptions.ConfigFlags
	operator, leaseNamespace string
}

// An exitCode ends the program with no message: somebody else has given one.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// Main runs a command line, and returns the exit code.
func Main(args []string, streams genericiooptions.IOStreams, version string) int {
	a := &app{
		streams: streams, term: terminal.New(streams), version: buildVersion(version),
		program: "envshard", kube: genericclioptions.NewConfigFlags(true),
	}
	name, args := filepath.Base(args[0]), args[1:]
	if strings.HasPrefix(name, "kubectl") {
		a.program = "kubectl envshard"
	}
	// kubectl completes a plugin's arguments by running it under this name.
	if strings.HasPrefix(name, "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root := a.rootCommand()
	root.SetArgs(args)

	ctx, stop := terminal.Interruptible(context.Background())
	defer stop()
	err := root.ExecuteContext(ctx)
	if err == nil {
		err = a.term.Lost()
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		a.term.Error(errors.New("interrupted"))
		return 128 + int(syscall.SIGINT)
	default:
		a.term.Error(err)
		return 1
	}
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "envshard",
		Short: "See who owns an operator's objects, and borrow them",
		Long: `See which instance of an operator works on which object, and move objects
between its environments. It works for any operator built on the envshard
library, and learns about those from their Leases.`,
		Annotations:  map[string]string{cobra.CommandDisplayNameAnnotation: a.program},
		Version:      a.version,
		SilenceUsage: true, SilenceErrors: true, SuggestionsMinimumDistance: 2,
		Args: cobra.ArbitraryArgs, PersistentPreRunE: refuseUnused,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if meant := cmd.SuggestionsFor(args[0]); len(meant) > 0 {
				return fmt.Errorf("unknown command %q. Did you mean %q?", args[0], meant[0])
			}
			return fmt.Errorf("unknown command %q. See \"%s --help\"", args[0], a.program)
		},
	}
	root.SetIn(a.streams.In)
	root.SetOut(a.streams.Out)
	root.SetErr(a.streams.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w. See \"%s --help\"", err, cmd.CommandPath())
	})
	a.globalFlags(root)
	root.AddCommand(
		a.statusCommand(), a.getCommand(), a.explainCommand(), a.watchCommand(), a.routeCommand(), a.diffCommand(), a.borrowCommand(), a.releaseCommand(),
		a.pauseCommand(), a.resumeCommand(), a.drainCommand(), a.canaryCommand(), a.topCommand(),
		a.adoptCommand(), a.rbacCommand(), a.uiCommand(), a.sandboxCommand(), a.demoCommand(), a.versionCommand(),
	)
	return root
}

// example indents the examples of a command, and names the program as the user does.
func (a *app) example(text string) string {
	text = strings.ReplaceAll(text, "\nenvshard ", "\n"+a.program+" ")
	return strings.ReplaceAll("  "+text, "\n", "\n  ")
}
