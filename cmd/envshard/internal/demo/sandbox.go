package demo

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/deploy"
	"envshard.dev/envshard/internal/sandbox"
)

// leaseNamespace is courier's default.
const leaseNamespace = "courier-system"

// Sandbox starts the demo's API server, says how to reach it, and keeps it
// until ctx is done.
func Sandbox(ctx context.Context, out io.Writer) error {
	if err := serve(ctx, out); ctx.Err() == nil {
		return err
	}
	return nil
}

func serve(ctx context.Context, out io.Writer) error {
	fmt.Fprintln(out, "Starting a private etcd and kube-apiserver.")
	cluster, err := startCluster(ctx, out)
	if err != nil {
		return err
	}
	defer cluster.Stop()
	// setup-envtest has no kube-controller-manager, and most operators can be tried without.
	if _, err := cluster.StartControllerManager(ctx); err != nil && ctx.Err() == nil {
		fmt.Fprintf(out, "Garbage will not be collected, nor namespaces deleted: %v\n", err)
	}
	kubeconfig, err := cluster.Kubeconfig(cluster.Config())
	if err != nil {
		return err
	}
	fmt.Fprintf(out, `
It has courier's CRDs and the namespace %s, and runs no pods.
Its audit log is %s. In another terminal:

  export KUBECONFIG=%s

Ctrl-C stops it and removes its data.
`, leaseNamespace, cluster.Path("audit.log"), shellQuote(kubeconfig))
	return cluster.APIServer.Wait(ctx)
}

// startCluster returns a sandbox on which courier can run.
func startCluster(ctx context.Context, progress io.Writer) (*sandbox.Cluster, error) {
	// Without a logger, controller-runtime's clients print a stack trace after 30 s.
	log.SetLogger(logr.Discard())
	cluster, err := sandbox.Start(ctx, sandbox.Options{Progress: progress})
	if err != nil {
		return nil, err
	}
	err = cluster.InstallCRDs(ctx, deploy.CRDs())
	if err == nil {
		err = cluster.Apply(ctx, []byte("{apiVersion: v1, kind: Namespace, metadata: {name: "+leaseNamespace+"}}"))
	}
	if err != nil {
		cluster.Stop()
		return nil, err
	}
	return cluster, nil
}

// shellQuote quotes a path if it needs it, as one below an odd TMPDIR may.
func shellQuote(path string) string {
	if !strings.ContainsAny(path, " \t\n'\"\\$`&|;<>()*?[]{}!#~") {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
