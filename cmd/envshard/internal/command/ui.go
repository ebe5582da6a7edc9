package command

import (
	"cmp"
	"context"
	"io"

	"github.com/cli/browser"
	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/cmd/envshard/internal/ui"
)

// pageOptions is the flags of a command that serves the page.
type pageOptions struct {
	port uint16
	open bool
}

func (o *pageOptions) bind(cmd *cobra.Command) {
	cmd.Flags().Uint16Var(&o.port, "port", 0, "The port of the page, on 127.0.0.1. Defaults to a free one.")
	cmd.Flags().BoolVar(&o.open, "open", true, "Open the page in a browser, if this runs on a terminal.")
	completeFlag(cmd, "port", cobra.NoFileCompletions)
}

func (a *app) uiCommand() *cobra.Command {
	var o pageOptions
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Serve a live page of who owns what, and watch it move",
		Long: `Serve a page on 127.0.0.1 with the problems, a map of the partitions, the objects,
who writes to each, and the rollout. It shows what the other commands show, as it
changes, and only reads. The address that it prints has a secret in it.

Objects are shown from every namespace, unless --namespace names one.`,
		Example:           a.example("# Every operator in the cluster\nenvshard ui\n\n# On a fixed port, for an SSH tunnel\nenvshard ui --port 8421 --open=false"),
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			server, err := a.openPage(cmd.Context(), o)
			if err != nil {
				return err
			}
			a.term.Notef("Ctrl-C ends it.")
			return server.Serve(cmd.Context())
		},
	}
	o.bind(cmd)
	return cmd
}

// openPage takes the port, prints the address, and sends a browser there. The caller serves it.
func (a *app) openPage(ctx context.Context, o pageOptions) (*ui.Server, error) {
	f, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	server, err := ui.Listen(ui.Options{
		Finder: f, Cluster: cmp.Or(a.contextName(), f.Connection.Server()), Namespace: *a.kube.Namespace, Port: int(o.port),
	})
	if err != nil {
		return nil, err
	}
	a.term.Printf(terminal.Heading, "%s", server.URL())
	if o.open && a.term.OnScreen() {
		browser.Stdout, browser.Stderr = io.Discard, io.Discard
		// The call can last for as long as the browser does.
		go func() {
			if err := browser.OpenURL(server.OneTimeURL()); err != nil {
				a.term.Notef("Open that address yourself, since no browser started: %v", err)
			}
		}()
	}
	return server, nil
}
