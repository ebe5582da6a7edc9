package main

import (
	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"
)

var root = &cobra.Command{Use: "operator", Run: run}

func main() { _ = root.Execute() }

// run runs the operator.
func run(*cobra.Command, []string) {
	_, _ = ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
}
