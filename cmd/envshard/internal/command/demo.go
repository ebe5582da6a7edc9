package command

import (
	"errors"

	"github.com/spf13/cobra"
)

func (a *app) demoCommand() *cobra.Command {
	var inPage bool
	var page pageOptions
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch three replicas and a laptop share objects, on a private API server",
		Long: `Start a private etcd and kube-apiserver, run three production replicas of courier
and a laptop on them, and tell what happens. Your own cluster is never touched.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case inPage:
				return a.runDemo(cmd.Context(), &page)
			case cmd.Flags().Changed("port"), cmd.Flags().Changed("open"):
				return errors.New("--port and --open are for the page. Add --ui")
			default:
				return a.runDemo(cmd.Context(), nil)
			}
		},
	}
	cmd.Flags().BoolVar(&inPage, "ui", false, "Play it in a live page, at a pace that a person can follow.")
	page.bind(cmd)
	return cmd
}

func (a *app) sandboxCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "sandbox",
		Short: "Start a private API server on which to try an operator",
		Long: `Start the demo's private etcd and kube-apiserver, print the path of their
kubeconfig, and wait. Ctrl-C stops them and removes their data.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runSandbox(cmd.Context(), a.streams.Out) },
	}
}
