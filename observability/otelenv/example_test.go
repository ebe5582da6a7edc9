package otelenv_test

import (
	"context"
	"log"

	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/observability/otelenv"
)

func Example() {
	providers, err := otelenv.Setup(context.Background(), otelenv.Service{Name: "courier", Environment: "prod"})
	if err != nil {
		log.Print(err)
		return
	}
	defer func() {
		if err := providers.Shutdown(); err != nil {
			log.Print(err)
		}
	}()

	// controller.Options has the same two fields.
	recorder, err := telemetry.New(telemetry.Config{
		TracerProvider: providers.TracerProvider,
		MeterProvider:  providers.MeterProvider,
	})
	if err != nil {
		log.Print(err)
		return
	}
	defer recorder.Close()
}
