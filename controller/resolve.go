package controller

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"

	"envshard.dev/envshard/internal/launch"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
)

// resolve checks the options and fills in their defaults.
func (o Options) resolve() (member.Config, error) {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(o.envErrors)) {
		errs = append(errs, o.envErrors[name])
	}
	name := func(what, text string) string {
		clean, err := format.ParseName(text)
		if strings.TrimSpace(text) == "" {
			errs = append(errs, fmt.Errorf("%s is required", what))
		} else if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", what, err))
		}
		return clean
	}
	config := member.Config{
		Operator:       name("Options.Operator", o.Operator),
		LeaseNamespace: name(o.source("LeaseNamespace", "lease-namespace"), o.LeaseNamespace),
		LeaseDuration:  cmp.Or(o.LeaseDuration, defaultLeaseDuration),
		DrainTimeout:   cmp.Or(o.DrainTimeout, defaultDrainTimeout),
		Version:        cmp.Or(o.Version, buildVersion()),
		Profile: format.Profile{
			DefaultEnvironment: name(o.source("DefaultEnvironment", "default-environment"),
				cmp.Or(strings.TrimSpace(o.DefaultEnvironment), defaultEnvironment)),
			OrphanGraceSeconds: int64((cmp.Or(o.OrphanGrace, defaultOrphanGrace) + time.Second - 1) / time.Second),
			ByNamespace:        o.PartitionByNamespace,
		},
	}
	config.Host, _ = os.Hostname() // It is only displayed, so an error does no harm.
	switch source := o.source("Environment", "environment"); {
	case strings.TrimSpace(o.Environment) != "":
		config.Environment = name(source, o.Environment)
	case deployed():
		config.Environment = config.Profile.DefaultEnvironment
	default:
		errs = append(errs, fmt.Errorf(`a process outside a pod, or with a kubeconfig, must name its environment: set %s to a name such as "laptop" (%q would join production)`,
			source, config.Profile.DefaultEnvironment))
	}
	// A flag wins over the variables that "envshard borrow" sets, and production's flags are easily copied.
	lentTo := strings.ToLower(strings.TrimSpace(os.Getenv(launch.LentToVariable)))
	if lentTo != "" && (config.Environment != lentTo || config.IsDefault()) {
		errs = append(errs, fmt.Errorf(`"envshard borrow" lends to %q (%s), but this process would join %q with %q as the default environment, `+
			`and get objects that were not lent: leave out what sets those two`, lentTo, launch.LentToVariable, config.Environment, config.Profile.DefaultEnvironment))
	}
	if config.Offer = o.offer; len(errs) == 0 {
		errs = append(errs, o.checkOffer(config, lentTo != ""))
	}
	if config.LeaseDuration < time.Second || config.LeaseDuration > format.MaxLeaseDuration {
		errs = append(errs, fmt.Errorf("%s is %s: it must be from 1s to %s",
			o.source("LeaseDuration", "lease-duration"), config.LeaseDuration, format.MaxLeaseDuration))
	}
	// A flag refuses a negative duration itself, so this one was set in code.
	if min(o.DrainTimeout, o.OrphanGrace, o.GiveUpAfter) < 0 {
		errs = append(errs, errors.New("Options.DrainTimeout, OrphanGrace and GiveUpAfter cannot be negative"))
	}
	if o.Cache != FullCache && o.Cache != PartitionedCache {
		errs = append(errs, errors.New("Options.Cache must be FullCache or PartitionedCache"))
	}
	keys, err := o.keys(config.Operator)
	config.Profile.Keys = keys
	// One error at a time: later ones often follow from the first.
	return config, cmp.Or(append(errs, err)...)
}

// crashNotePath returns "" for no crash note.
func (o Options) crashNotePath() string {
	switch path := strings.TrimSpace(o.CrashNote); {
	case strings.EqualFold(path, "off"):
		return ""
	case path == "" && deployed():
		return corev1.TerminationMessagePathDefault
	default:
		return path
	}
}

func deployed() bool { return os.Getenv("KUBERNETES_SERVICE_HOST") != "" && !hasKubeconfig() }

// hasKubeconfig tells a developer's pod, whose kubeconfig may lead to any
// cluster, from one that was deployed and uses its ServiceAccount.
func hasKubeconfig() bool {
	home, _ := os.UserHomeDir()
	_, err := os.Stat(filepath.Join(home, clientcmd.RecommendedHomeDir, clientcmd.RecommendedFileName))
	return err == nil || os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" ||
		slices.ContainsFunc(os.Args, regexp.MustCompile(`^--?kubeconfig(=.|$)`).MatchString)
}

// source names an option in the way that the reader of an error can set it.
func (o Options) source(field, flag string) string {
	if o.envErrors == nil {
		return "Options." + field
	}
	return "--" + flag + " or " + variableFor(flag)
}

func (o Options) keys(operator string) (format.Keys, error) {
	var errs []error
	name := func(what, text string) string {
		if text = strings.TrimSpace(text); text != "" && len(validation.IsQualifiedName(text)) > 0 {
			errs = append(errs, fmt.Errorf("%s: %.80q is not a valid key: use the form example.com/name, with the domain in lower case", what, text))
		}
		return text
	}
	keys := format.DefaultKeys(operator)
	keys.Route = cmp.Or(name("Options.RouteAnnotation", o.RouteAnnotation), keys.Route)
	keys.Finalizer = cmp.Or(name("Options.Finalizer", o.Finalizer), keys.Finalizer)
	for _, text := range o.FormerFinalizers {
		if former := name(o.source("FormerFinalizers", "former-finalizer"), text); former != "" && !keys.OwnsFinalizer(former) {
			keys.FormerFinalizers = append(keys.FormerFinalizers, former)
		}
	}
	if keys.Route == keys.Claim || keys.Route == keys.Loan {
		return keys, fmt.Errorf("Options.RouteAnnotation cannot be %q, which the library writes: choose another", keys.Route)
	}
	return keys, cmp.Or(errs...)
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return ""
}
