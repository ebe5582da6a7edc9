package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	uberzap "go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier"
)

// maxVerbosity is the last level at which client-go logs no request or
// response body, and so no Secret.
const maxVerbosity = 7

type settings struct {
	courier      courier.Options
	zap          zap.Options
	context      string
	printVersion bool
}

func parseFlags(args []string) (*settings, error) {
	s := &settings{}
	o := &s.courier
	o.Envshard = controller.Options{Operator: "courier", LeaseNamespace: "courier-system", GiveUpAfter: 10 * time.Minute}

	flags := flag.NewFlagSet("courier", flag.ContinueOnError)
	o.Envshard.BindFlags(flags)
	s.zap.BindFlags(flags)
	config.RegisterFlags(flags)
	flags.StringVar(&s.context, "context", "", "The kubeconfig context to use, if not the current one.")
	flags.BoolVar(&s.printVersion, "version", false, "Print the version and exit.")
	flags.IntVar(&o.Workers, "workers", 4, "How many objects of each kind to reconcile at once.")
	flags.Func("allow-issuer", "A `URL` under which OAuth2 endpoints may be called. Repeat it for more. With none, no OAuth2 token is issued.", func(url string) error {
		o.AllowedIssuers = append(o.AllowedIssuers, url)
		return nil
	})
	flags.Func("revoke-replaced-after", "Revoke a replaced OAuth2 token after this `duration`, instead of leaving it to expire. Not for an issuer that revokes a client's other tokens with it.", func(text string) (err error) {
		o.RevokeReplaced = true
		o.RevokeReplacedAfter, err = time.ParseDuration(strings.TrimSpace(text))
		return err
	})
	kinds := flags.String("export-kinds", "Service,ConfigMap", "The kinds that an Export may read, separated by commas, each as Kind or Kind.group.")
	flags.StringVar(&o.Manager.Metrics.BindAddress, "metrics-bind-address", "0", "The address of /metrics, such as :8443, or 0 for none.")
	flags.BoolVar(&o.Manager.Metrics.SecureServing, "metrics-secure", true, "Serve /metrics over HTTPS, to those whom the API server authorizes.")
	flags.StringVar(&o.Manager.HealthProbeBindAddress, "health-probe-bind-address", ":8081", "The address of /healthz and /readyz, or 0 for none.")

	// Left to itself, the package buries its one line of error under the usage.
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print("courier keeps short-lived tokens fresh in Secrets, and copies fields of objects into ConfigMaps.\n\nFlags:\n")
		flags.SetOutput(os.Stdout)
		flags.PrintDefaults()
		return nil, err
	case err != nil:
		return nil, fmt.Errorf(`%w. Run "courier --help" for the flags`, err)
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q: courier takes only flags, and a boolean one as --flag=false", flags.Arg(0))
	case o.Workers < 1:
		return nil, fmt.Errorf("--workers is %d: make it at least 1", o.Workers)
	case o.RevokeReplacedAfter < 0:
		return nil, fmt.Errorf("--revoke-replaced-after is %s: make it 0 or more", o.RevokeReplacedAfter)
	}

	o.ExportKinds = strings.Split(*kinds, ",")
	o.Manager.Metrics.FilterProvider = openMetrics(o.Manager.Metrics.SecureServing)
	return s, nil
}

func (s *settings) logger() logr.Logger {
	if s.zap.Level != nil && s.zap.Level.Enabled(zapcore.Level(-maxVerbosity)) {
		s.zap.Level = uberzap.NewAtomicLevelAt(zapcore.Level(-maxVerbosity))
	}
	return zap.New(zap.UseFlagOptions(&s.zap))
}
