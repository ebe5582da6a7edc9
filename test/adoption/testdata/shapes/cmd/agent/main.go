// The agent is another program, which shares one controller with the operator.
package main

import (
	"log"

	ctrl "sigs.k8s.io/controller-runtime"

	"example.com/operator/controllers"
)

func main() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	log.Fatal(err, controllers.SetupShared(mgr))
}
