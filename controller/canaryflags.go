package controller

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"time"

	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/rollout"
)

// bindCanaryFlags adds the flags by which a canary brings its own plan. They have no
// exported field: a plan belongs to one deployment of a build, and not in its code.
func (o *Options) bindCanaryFlags(flags *flag.FlagSet) {
	bind(o, flags, "canary-steps", &o.offer.Steps, rollout.ParseSteps,
		"make this environment a canary that goes up through these `percentages` of the objects, such as 1,10,50,100")
	bind(o, flags, "canary-interval", (*optionalDuration)(&o.offer.Interval.Duration), parseOptionalDuration,
		"the `duration` for which each of those steps is watched; 5m unless set")
	bind(o, flags, "canary-namespace", &o.offer.Namespace, func(text string) (string, error) { return strings.ToLower(text), nil },
		"the `namespace` to which those steps are limited")
	bind(o, flags, "canary-selector", &o.offer.Selector, rollout.ParseSelector,
		"the label `selector` to which those steps are limited")
}

// An optionalDuration is zero while it is not set, which the help must not show as a default of 0s.
type optionalDuration time.Duration

func (d optionalDuration) String() string {
	if d == 0 {
		return ""
	}
	return time.Duration(d).String()
}

func parseOptionalDuration(text string) (optionalDuration, error) {
	d, err := parsePositive(text)
	return optionalDuration(d), err
}

// checkOffer refuses a plan that would not be carried out, or not as its author meant.
func (o Options) checkOffer(config member.Config, borrowed bool) error {
	steps := o.source("", "canary-steps")
	switch {
	case len(o.offer.Steps) == 0 && (o.offer.Interval.Duration != 0 || o.offer.Scope != rollout.Scope{}):
		return fmt.Errorf("a canary's interval, namespace and selector need %s", steps)
	case len(o.offer.Steps) == 0:
		return nil
	case config.IsDefault():
		return fmt.Errorf("%s is for a canary, and %q is the default environment: give the canary another --environment", steps, config.Environment)
	case borrowed:
		return errors.New(`under "envshard borrow", a canary's plan would get objects that were not lent: leave out ` + steps)
	}
	if err := o.offer.Validate(); err != nil {
		return fmt.Errorf("the canary's plan: %w", err)
	}
	return nil
}
