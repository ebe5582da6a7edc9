package otelenv

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/go-logr/logr"
)

// An environment reads variables as the specification asks: a value that cannot be
// used is logged and ignored. Often a platform sets them for programs in every
// language, and no operator should fail to start over one.
type environment struct {
	log logr.Logger
	// said keeps a variable that both signals read from being reported twice.
	said []string
}

// setting returns a variable whose letter case does not matter.
func setting(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// oneOf returns a variable's value if it is known, and otherwise "".
func (e *environment) oneOf(variable string, known ...string) string {
	return e.check(variable, setting(variable), known)
}

func (e *environment) check(variable, value string, known []string) string {
	if value == "" || slices.Contains(known, value) {
		return value
	}
	e.ignore(variable, fmt.Sprintf("%q is not one of %s", value, strings.Join(known, ", ")))
	return ""
}

// ignore must not be given the text of an endpoint, which may hold a password.
func (e *environment) ignore(variable, reason string) {
	if !slices.Contains(e.said, variable+reason) {
		e.said = append(e.said, variable+reason)
		e.log.Info("Ignoring a telemetry setting", "variable", variable, "reason", reason)
	}
}
