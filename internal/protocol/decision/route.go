package decision

import (
	"slices"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// Source says where a route came from.
type Source string

// The sources of a route, strongest first.
const (
	FromLoan      Source = "loan"
	FromObject    Source = "object"
	FromNamespace Source = "namespace"
	FromCanary    Source = "canary"
	FromDefault   Source = "default"
)

// A Route says which environment is to have an object.
type Route struct {
	// Text is the route as it was written.
	Text   string
	Source Source
	// Environment is what it resolves to now. It is empty only for an object
	// with an unreadable route and no claim.
	Environment string

	// unreadable says that Text cannot be read, so the object stays where it is.
	unreadable bool
	// orphaned says that the object is terminating, and resolves to the
	// default environment because its own stayed absent.
	orphaned bool
	loan     loanState
}

type loanState int

const (
	noLoan loanState = iota
	liveLoan
	voidLoan
	// unknownLoan names a keeper that may be newer than our view.
	unknownLoan
)

// Resolve finds an object's route, and the environment that it leads to.
func (v *View) Resolve(o Object, now lease.Instant) Route {
	loan, state := v.classifyLoan(o.annotation(o.Keys.Loan))
	if state == liveLoan {
		return Route{Text: o.annotation(o.Keys.Loan), Source: FromLoan, Environment: loan.Environment, loan: state}
	}
	// An annotation wins over a scope, so an unknown keeper must be ruled out first.
	if state != unknownLoan {
		for _, keeper := range v.loans {
			if keeper.live && keeper.borrows.Matches(o.Kind, o.Meta) {
				return Route{Text: keeper.String(), Source: FromLoan, Environment: keeper.Environment, loan: liveLoan}
			}
		}
	}
	route := v.resolveText(o.annotation(o.Keys.Route), FromObject)
	if route.Source == "" {
		route = v.resolveText(o.NamespaceRoute, FromNamespace)
	}
	if route.Source == "" && v.canary.picks(o, v.defaultEnvironment) {
		route = Route{Text: v.canary.Environment, Source: FromCanary, Environment: v.canary.Environment}
	}
	if route.Source == "" {
		route = Route{Text: v.defaultEnvironment, Source: FromDefault, Environment: v.defaultEnvironment}
	}
	route.loan = state
	if route.unreadable {
		claim, _ := format.ParseReference(o.annotation(o.Keys.Claim))
		route.Environment = claim.Environment
	}
	if o.terminating() && route.Environment != v.defaultEnvironment && v.orphaned(o, route.Environment, now) {
		route.Environment, route.orphaned = v.defaultEnvironment, true
	}
	return route
}

// resolveText resolves a route to its first environment that is present, else to
// its last. It returns the zero Route for a text with no entry.
func (v *View) resolveText(text string, source Source) (route Route) {
	if !format.ReadableRoute(text) {
		return Route{Text: text, Source: source, unreadable: true}
	}
	for name := range format.RouteEntries(text) {
		route = Route{Text: text, Source: source, Environment: name}
		if v.environment(name).presence != roster.Absent {
			break
		}
	}
	return route
}

// orphaned reports whether a terminating object has waited long enough for an
// absent environment, so that the default one is to finalize it.
func (v *View) orphaned(o Object, environment string, now lease.Instant) bool {
	e := v.environment(environment)
	if e.presence != roster.Absent {
		return false
	}
	// Each instance counts the grace period for itself. One that inherits the
	// object must not give it back because its own count has only begun.
	if claim, _ := format.ParseReference(o.annotation(o.Keys.Claim)); claim.Environment == v.defaultEnvironment {
		return true
	}
	return min(now.AtLeast(e.absentSince), now.AtLeast(o.TerminatingSince)) >= v.orphanGrace
}

func (v *View) classifyLoan(value string) (format.Reference, loanState) {
	if value == "" {
		return format.Reference{}, noLoan
	}
	loan, ok := format.ParseReference(value)
	switch at := slices.IndexFunc(v.loans, func(keeper loanView) bool { return keeper.Reference == loan }); {
	case at >= 0 && v.loans[at].live:
		return loan, liveLoan
	case at >= 0, !ok, v.leasesCurrent, v.void[Task{CheckKeeper, loan}]:
		return loan, voidLoan
	default:
		return loan, unknownLoan
	}
}
