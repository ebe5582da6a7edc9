package main

import (
	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"
)

func main() {
	root := &cobra.Command{Use: "operator"}
	root.AddCommand(serve())
	root.PersistentFlags().String("environment", "", "The operator's own.")
	_ = root.Execute()
}

func serve() *cobra.Command {
	return &cobra.Command{Use: "serve", Run: func(*cobra.Command, []string) {
		_, _ = ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	}}
}
