package courier_test

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/controller/courier"
)

func ExampleNewManager() {
	ctx := signals.SetupSignalHandler()
	mgr, err := courier.NewManager(ctx, config.GetConfigOrDie(), courier.Options{
		Envshard:            controller.Options{Operator: "courier", Environment: "laptop", LeaseNamespace: "courier-system"},
		AllowedIssuers:      []string{"https://login.example.com/realms/ci"},
		RevokeReplacedAfter: 2 * time.Minute,
		ExportKinds:         []string{"Service", "Deployment.apps"},
	})
	if err != nil {
		panic(err)
	}
	if err := mgr.Start(ctx); err != nil {
		panic(err)
	}
}
