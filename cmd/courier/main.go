// Command courier keeps short-lived tokens fresh in Secrets, and copies fields
// of objects into ConfigMaps. Run "courier --help" for its flags.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"go.opentelemetry.io/otel"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // A kubeconfig that kubectl takes must work here.
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"envshard.dev/envshard/internal/courier"
	"envshard.dev/envshard/observability/otelenv"
)

// version is set by the linker in a release.
var version string

func main() {
	if err := run(signals.SetupSignalHandler(), os.Args[1:]); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "courier:", strings.ReplaceAll(err.Error(), "\n", "; "))
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	s, err := parseFlags(args)
	if err != nil {
		return err
	}
	options := s.courier
	options.Envshard.Version = buildVersion()
	if s.printVersion {
		fmt.Println("courier", options.Envshard.Version)
		return nil
	}

	cluster, err := config.GetConfigWithContext(s.context)
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("no cluster is configured. Pass --kubeconfig, or set KUBECONFIG")
	} else if err != nil {
		return fmt.Errorf("cannot load the kubeconfig: %w. Check --kubeconfig or KUBECONFIG", err)
	}
	// Not before now, or a missing kubeconfig would also be logged, with a stack trace.
	logger := s.logger()
	log.SetLogger(logger)
	klog.SetLogger(logger)
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Info("Cannot export telemetry", "cause", err.Error()) }))

	// A pod that names no environment joins the default one.
	environment := strings.ToLower(cmp.Or(options.Envshard.Environment, options.Envshard.DefaultEnvironment))
	telemetry, err := otelenv.Setup(ctx, otelenv.Service{Name: "courier", Version: options.Envshard.Version, Environment: environment})
	if err != nil {
		return err
	}
	defer func() {
		if err := telemetry.Shutdown(); err != nil {
			logger.Info("Some telemetry was lost", "cause", err.Error())
		}
	}()
	options.Envshard.TracerProvider, options.Envshard.MeterProvider = telemetry.TracerProvider, telemetry.MeterProvider

	mgr, err := courier.NewManager(ctx, cluster, options)
	if ctx.Err() != nil {
		return nil // told to stop while starting
	} else if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
