package controller

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// BindFlags adds flags for the options that differ from one deployment to the
// next. Each can also be set by an environment variable, such as
// ENVSHARD_LEASE_NAMESPACE for --lease-namespace. A flag wins over its variable,
// and a variable over the value that the field has now. Former finalizers add up.
//
// A flag that the set already has stays the operator's own, and only the
// variable sets that option.
func (o *Options) BindFlags(flags *flag.FlagSet) {
	o.DefaultEnvironment = cmp.Or(o.DefaultEnvironment, defaultEnvironment)
	o.LeaseDuration = cmp.Or(o.LeaseDuration, defaultLeaseDuration)
	o.DrainTimeout = cmp.Or(o.DrainTimeout, defaultDrainTimeout)
	o.OrphanGrace = cmp.Or(o.OrphanGrace, defaultOrphanGrace)
	o.envErrors = map[string]error{}

	bind(o, flags, "environment", &o.Environment, parseText,
		"the `name` of the environment to join; in a pod with no kubeconfig, the default environment")
	bind(o, flags, "default-environment", &o.DefaultEnvironment, parseText,
		"the `name` of the environment that gets objects with no route")
	bind(o, flags, "lease-namespace", &o.LeaseNamespace, parseText,
		"the `namespace` of the operator's Leases, the same for every instance")
	bind(o, flags, "lease-duration", &o.LeaseDuration, parsePositive,
		"the `duration` for which a crashed instance's objects wait")
	bind(o, flags, "drain-timeout", &o.DrainTimeout, parsePositive,
		"the `duration` for which a reconcile may go on once its instance is to stop, or its object is routed elsewhere")
	bind(o, flags, "orphan-grace", &o.OrphanGrace, parsePositive,
		"the `duration` for which a terminating object waits for an absent environment")
	bind(o, flags, "give-up-after", &o.GiveUpAfter, parseDuration,
		"the `duration` after which an object whose cleanup keeps failing is freed; 0 for never")
	bind(o, flags, "crash-note", &o.CrashNote, parseText,
		"the `path` of the container's termination log, by which peers take over at once after a crash, or off; in a pod, /dev/termination-log")
	bind(o, flags, "cache", &o.Cache, parseCacheMode,
		"the cache `mode`: full, or partitioned to hold only this instance's share")
	bind(o, flags, "former-finalizer", &o.FormerFinalizers,
		func(text string) ([]string, error) {
			return slices.Concat(o.FormerFinalizers, strings.Split(text, ",")), nil
		},
		"a finalizer `name` that the current one replaces; may be repeated")
	o.bindCanaryFlags(flags)
}

// A setting is a [flag.Value] that forgives the space around a value.
type setting[T any] struct {
	target *T
	parse  func(string) (T, error)
	given  func()
}

func bind[T any](o *Options, flags *flag.FlagSet, name string, target *T, parse func(string) (T, error), usage string) {
	variable := variableFor(name)
	s := setting[T]{target, parse, func() { delete(o.envErrors, name) }}
	if flags.Lookup(name) == nil {
		flags.Var(s, name, usage+" ($"+variable+")")
	}
	if text := os.Getenv(variable); strings.TrimSpace(text) != "" {
		if err := s.Set(text); err != nil {
			o.envErrors[name] = fmt.Errorf("invalid value %q for %s: %w", text, variable, err)
		}
	}
}

func variableFor(flag string) string {
	return "ENVSHARD_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func (s setting[T]) Set(text string) error {
	value, err := s.parse(strings.TrimSpace(text))
	if err == nil {
		*s.target = value
		s.given()
	}
	return err
}

func (s setting[T]) String() string {
	if s.target == nil {
		return ""
	}
	return strings.Trim(fmt.Sprint(*s.target), "[]")
}

func parseText(text string) (string, error) { return text, nil }

func parseDuration(text string) (time.Duration, error) {
	duration, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || duration < 0 {
		return 0, errors.New("give a duration with its unit, such as 10s or 5m")
	}
	return duration, nil
}

// parsePositive refuses zero, which in [Options] would silently mean the default.
func parsePositive(text string) (time.Duration, error) {
	duration, err := parseDuration(text)
	if err == nil && duration == 0 {
		err = errors.New("give a duration above zero, such as 1s")
	}
	return duration, err
}

func parseCacheMode(text string) (CacheMode, error) {
	for _, mode := range []CacheMode{FullCache, PartitionedCache} {
		if strings.EqualFold(text, mode.String()) {
			return mode, nil
		}
	}
	return 0, errors.New("give full or partitioned")
}
