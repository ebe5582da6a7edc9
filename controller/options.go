package controller

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/sharding"
)

const (
	defaultEnvironment   = "prod"
	defaultLeaseDuration = 10 * time.Second
	defaultOrphanGrace   = 5 * time.Minute
	defaultDrainTimeout  = 5 * time.Second
)

// Options configure an instance. Only Operator and LeaseNamespace are required.
type Options struct {
	// Operator names the program. Every key and Lease carries the name, so it
	// must never change.
	Operator string
	// LeaseNamespace holds the operator's Leases. It must be the same for every
	// instance, wherever that runs.
	LeaseNamespace string
	// Environment is the group of instances to join. In a pod it defaults to
	// DefaultEnvironment. Elsewhere it is required, so that a laptop never
	// joins production by accident.
	Environment string
	// DefaultEnvironment gets the objects that have no route. Default "prod".
	DefaultEnvironment string

	// LeaseDuration is how long a crashed instance's objects wait. Default 10s.
	LeaseDuration time.Duration
	// DrainTimeout is how long a reconcile may go on once its object is to
	// move, before it is cancelled. Default 5s.
	DrainTimeout time.Duration
	// OrphanGrace is how long a terminating object waits for an absent
	// environment, before the default one cleans it up. Default 5m.
	OrphanGrace time.Duration
	// GiveUpAfter frees an object whose cleanup has been failing for this long
	// in one instance, and says so in an Event. Zero means never.
	GiveUpAfter time.Duration

	// RouteAnnotation replaces the key OPERATOR.envshard.dev/environment.
	RouteAnnotation string
	// Finalizer replaces the name OPERATOR.envshard.dev/finalizer. The library
	// removes it from a kind that has no [Finalizer], so it must not be one
	// that the operator's own code manages.
	Finalizer string
	// FormerFinalizers are names that Finalizer takes the place of.
	FormerFinalizers []string

	// Cache says which objects the instance keeps in memory.
	Cache CacheMode
	// PartitionByNamespace keeps the objects of a namespace on one instance.
	PartitionByNamespace bool

	// Version is shown by "envshard status". It defaults to the main module's.
	Version string
	// TracerProvider defaults to the global one.
	TracerProvider trace.TracerProvider
	// MeterProvider defaults to one that serves on the manager's /metrics.
	MeterProvider metric.MeterProvider

	// unreadable has the errors of environment variables, by flag.
	unreadable map[string]error
}

// NewManager is [NewManager] with the signature of ctrl.NewManager.
func (o Options) NewManager(config *rest.Config, options manager.Options) (manager.Manager, error) {
	return NewManager(config, options, o)
}

// resolve checks the options and fills in their defaults.
func (o Options) resolve() (sharding.Config, error) {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(o.unreadable)) {
		errs = append(errs, o.unreadable[name])
	}
	name := func(what, text string) string {
		clean, err := sharding.ParseName(text)
		if strings.TrimSpace(text) == "" {
			errs = append(errs, fmt.Errorf("%s is required", what))
		} else if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", what, err))
		}
		return clean
	}
	config := sharding.Config{
		Operator:       name("Options.Operator", o.Operator),
		LeaseNamespace: name("--lease-namespace", o.LeaseNamespace),
		LeaseDuration:  cmp.Or(o.LeaseDuration, defaultLeaseDuration),
		DrainTimeout:   cmp.Or(o.DrainTimeout, defaultDrainTimeout),
		Version:        cmp.Or(o.Version, buildVersion()),
		Profile: sharding.Profile{
			DefaultEnvironment: name("--default-environment", cmp.Or(strings.TrimSpace(o.DefaultEnvironment), defaultEnvironment)),
			OrphanGraceSeconds: int64((cmp.Or(o.OrphanGrace, defaultOrphanGrace) + time.Second - 1) / time.Second),
			ByNamespace:        o.PartitionByNamespace,
		},
	}
	config.Host, _ = os.Hostname() // It is only for people.
	switch {
	case strings.TrimSpace(o.Environment) != "":
		config.Environment = name("--environment", o.Environment)
	case os.Getenv("KUBERNETES_SERVICE_HOST") != "":
		config.Environment = config.Profile.DefaultEnvironment
	default:
		errs = append(errs, fmt.Errorf("a process outside a pod must name its environment: pass --environment=laptop or set ENVSHARD_ENVIRONMENT (%q would join production)",
			config.Profile.DefaultEnvironment))
	}
	if config.LeaseDuration < time.Second || config.LeaseDuration > sharding.MaxLeaseDuration {
		errs = append(errs, fmt.Errorf("--lease-duration is %s: it must be from 1s to %s", config.LeaseDuration, sharding.MaxLeaseDuration))
	}
	if min(o.DrainTimeout, o.OrphanGrace, o.GiveUpAfter) < 0 {
		errs = append(errs, errors.New("--drain-timeout, --orphan-grace and --give-up-after cannot be negative"))
	}
	if o.Cache != FullCache && o.Cache != PartitionedCache {
		errs = append(errs, errors.New("Options.Cache must be FullCache or PartitionedCache"))
	}
	keys, err := o.keys(config.Operator)
	config.Profile.Keys = keys
	// One error at a time: later ones often follow from the first.
	return config, cmp.Or(append(errs, err)...)
}

func (o Options) keys(operator string) (sharding.Keys, error) {
	keys := sharding.DefaultKeys(operator)
	keys.Route = cmp.Or(strings.TrimSpace(o.RouteAnnotation), keys.Route)
	keys.Finalizer = cmp.Or(strings.TrimSpace(o.Finalizer), keys.Finalizer)
	for _, name := range o.FormerFinalizers {
		if name = strings.TrimSpace(name); name != "" && !keys.OwnsFinalizer(name) {
			keys.FormerFinalizers = append(keys.FormerFinalizers, name)
		}
	}
	if keys.Route == keys.Claim || keys.Route == keys.Loan {
		return keys, fmt.Errorf("Options.RouteAnnotation cannot be %q, which the library writes: choose another", keys.Route)
	}
	for _, name := range append([]string{keys.Route, keys.Finalizer}, keys.FormerFinalizers...) {
		if len(validation.IsQualifiedName(name)) > 0 {
			return keys, fmt.Errorf("%q cannot name an annotation or a finalizer: use the form example.com/name", name)
		}
	}
	return keys, nil
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return ""
}

// A CacheMode says which objects an instance keeps in memory.
type CacheMode int

const (
	// FullCache keeps every object, as controller-runtime does.
	FullCache CacheMode = iota
	// PartitionedCache keeps the instance's own objects, those that have no
	// owner, and its share of their [Children]. A Get of any other asks the API
	// server; a List does not show it.
	PartitionedCache
)

func (m CacheMode) String() string {
	if m == PartitionedCache {
		return "partitioned"
	}
	return "full"
}
