//go:build unix

package command

import (
	"context"
	"io"

	"k8s.io/cli-runtime/pkg/genericclioptions"

	"envshard.dev/envshard/cmd/envshard/internal/demo"
	"envshard.dev/envshard/cmd/envshard/internal/ui"
)

// runDemo plays the demo in a page, unless page is nil.
func (a *app) runDemo(ctx context.Context, page *pageOptions) error {
	if page == nil {
		return demo.Run(ctx, a.streams.Out, nil)
	}
	return demo.Run(ctx, a.streams.Out, func(ctx context.Context, target demo.Target) (*ui.Server, error) {
		// None of the user's flags and variables may lead the page to their own cluster.
		private := *a
		private.kube = genericclioptions.NewConfigFlags(true)
		private.kube.KubeConfig, private.kube.CacheDir = &target.Kubeconfig, &target.CacheDir
		private.operator, private.leaseNamespace = target.Operator, target.LeaseNamespace
		return private.openPage(ctx, *page)
	})
}

func runSandbox(ctx context.Context, out io.Writer) error { return demo.Sandbox(ctx, out) }
