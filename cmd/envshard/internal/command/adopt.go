package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/adopt"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// exitFindings is what adopt exits with if a sharded controller has a finding.
const exitFindings exitCode = 1

func (a *app) adoptCommand() *cobra.Command {
	var options adopt.Options
	var output terminal.Format
	// The exit code 1 is for findings, so an error must have another.
	fail := func(cmd *cobra.Command, err error) error {
		if err == nil || cmd.Context().Err() != nil {
			return err
		}
		a.term.Error(err)
		return exitFailed
	}
	cmd := &cobra.Command{
		Use:   "adopt [PACKAGES]",
		Short: "Put an operator's source under envshard, and find what must not be sharded",
		Long: `Rewrite an operator's manager, flags, controllers, permissions, go.mod and
envtest suite to use envshard. Run it in the operator's module. PACKAGES are as
for the go command, and default to ./... It needs Go, and no cluster.

A controller whose reconciles share memory, or do anything else that sharding
could make wrong, is left to the leader. To accept such a finding, write
"//envshard:accept RULE REASON" above its line.

It exits with 1 if a controller that is sharded already has a finding, and with
2 for an error.`,
		Example: a.example(`# Print a diff and the findings, and then apply the diff
envshard adopt ./... --operator guestbook --lease-namespace guestbook-system
envshard adopt ./... --operator guestbook --lease-namespace guestbook-system --write

# In CI
envshard adopt ./...`),
		PersistentPreRunE: func(cmd *cobra.Command, args []string) error { return fail(cmd, refuseUnused(cmd, args)) },
		RunE: func(cmd *cobra.Command, args []string) error {
			if options.Patterns = args; len(args) == 0 {
				options.Patterns = []string{"./..."}
			}
			result, err := a.adopt(cmd.Context(), options, output)
			if err != nil {
				return fail(cmd, err)
			}
			if failing := result.Failing(); len(failing) > 0 {
				a.term.Error(fmt.Errorf("sharded, and with findings: %s. Mend each finding, or accept it with a comment", strings.Join(failing, ", ")))
				return exitFindings
			}
			return nil
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return fail(cmd, cmd.Root().FlagErrorFunc()(cmd, err)) })
	outputFlag(cmd, &output, terminal.JSON, terminal.YAML)
	cmd.Flags().BoolVar(&options.Write, "write", false, "Change the files: all of them, once the result compiles, or none.")
	cmd.Flags().StringVar(&options.Library, "library", "", "Where go.mod is to get envshard: the folder of a clone, or a version. Defaults to what this program was built from.")
	return cmd
}

func (a *app) adopt(ctx context.Context, options adopt.Options, output terminal.Format) (result *adopt.Result, err error) {
	options.Dir, err = os.Getwd()
	if err := errors.Join(err, a.cleanNames()); err != nil {
		return nil, err
	}
	options.Operator, options.LeaseNamespace, options.Library = a.operator, a.leaseNamespace, strings.TrimSpace(options.Library)
	if result, err = adopt.Run(ctx, options); err != nil {
		return nil, err
	}
	if output.Structured() {
		err = terminal.Encode(a.term, output, result)
	} else {
		a.printAdoption(result)
	}
	return result, errors.Join(err, a.term.Lost())
}
