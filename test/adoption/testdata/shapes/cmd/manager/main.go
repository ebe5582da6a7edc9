// This operator builds its controllers in every way that the command knows.
package main

import (
	"flag"
	"log"

	ctrl "sigs.k8s.io/controller-runtime"

	"example.com/operator/controllers"
)

func main() {
	shards := flag.Int("shards", 1, "The name that the command would like to use.")
	// Now read the flags.
	flag.Parse()
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err != nil {
		log.Fatal(err, *shards)
	}
	log.Fatal(controllers.Setup(mgr), mgr.Start(ctrl.SetupSignalHandler()))
}
