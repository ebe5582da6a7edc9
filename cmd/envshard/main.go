// Envshard shows who owns what among the instances of an operator, and moves
// objects between its environments. Installed as kubectl-envshard it is a
// kubectl plugin. docs/cli.md is its manual.
package main

import (
	"os"

	"github.com/go-logr/logr"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // A kubeconfig that kubectl takes must work here.
	"k8s.io/klog/v2"

	"envshard.dev/envshard/cmd/envshard/internal/command"
)

// version is set by the linker in a release.
var version string

func main() {
	// client-go logs errors that it also returns, with the cluster's text unescaped.
	klog.SetLogger(logr.Discard())
	os.Exit(command.Main(os.Args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}, version))
}
