package main

import ctrl "sigs.k8s.io/controller-runtime"

func main() {
	_, _ = ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
}
