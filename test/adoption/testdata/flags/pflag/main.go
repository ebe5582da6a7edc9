package main

import (
	flag "github.com/spf13/pflag"
	ctrl "sigs.k8s.io/controller-runtime"
)

func main() {
	parse()
	_, _ = ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
}

func parse() {
	flag.String("cache", "", "The operator's own.")
	_ = flag.NewFlagSet("quiet", flag.ContinueOnError).Parse([]string{})
	flag.Parse()
}
