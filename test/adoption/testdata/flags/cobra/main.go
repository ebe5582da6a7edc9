package main

import (
	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"
)

func main() {
	root := &cobra.Command{
		Use: "operator",
		RunE: func(*cobra.Command, []string) error {
			_, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
			return err
		},
	}
	root.Flags().String("cache", "", "The operator's own.")
	err := root.Execute()
	println(err)
}
