package decision

import (
	"fmt"
	"strings"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
)

// An Action is what an instance must do about an object.
type Action string

// The actions of [Decide].
const (
	// Ignore it: it is somebody else's.
	Ignore Action = "ignore"
	// Wait until the object, the Leases or the time say more.
	Wait Action = "wait"
	// Claim it, with [ClaimPatch].
	Claim Action = "claim"
	// Repair its labels or finalizer, also with [ClaimPatch].
	Repair Action = "repair"
	// Reconcile it whenever there is cause.
	Reconcile Action = "reconcile"
	// Release it, with [ReleasePatch].
	Release Action = "release"
	// PutBack its route, loan and pause after an [Erasure], with [PutBackPatch].
	PutBack Action = "put back"
	// Unlabel it, with [UnlabelPatch]: its labels keep it out of a Partitioned
	// cache that needs it. The partition may be another instance's, and the
	// patch changes nobody's rights, so it needs no permit to write.
	Unlabel Action = "unlabel"
)

// The actions that an object's state machine, in package engine, puts between those.
const (
	// CatchUp means: read the object from the API server, to learn which version the cache must reach.
	CatchUp Action = "catch up"
	// Admit means that reconciles may begin, or begin again: enqueue it.
	Admit Action = "admit"
	// Relinquish means that its reconciles have ended: tell the operator, and let go of it.
	Relinquish Action = "relinquish"
	// StartQuarantine means: write the verdict's Pause, with [AnnotatePatch].
	StartQuarantine Action = "quarantine"
	// EndPause means: remove its pause, in the same way.
	EndPause Action = "resume"
)

// A Problem is something about an object that a person should know. Its value
// is the reason of an Event and the label of a metric.
type Problem string

// The problems that [Decide] finds.
const (
	UnreadableRoute    Problem = "UnreadableRoute"
	UnknownEnvironment Problem = "UnknownEnvironment"
	AbsentEnvironment  Problem = "AbsentEnvironment"
	ForeignClaim       Problem = "ForeignClaim"
	MalformedClaim     Problem = "MalformedClaim"
)

// WriteRefused is the problem of an object whose claim the API server will not store.
const WriteRefused Problem = "WriteRefused"

// A Verdict is a decision about one object.
type Verdict struct {
	Action Action
	// Reason is what the log, the span and "envshard explain" say.
	Reason string
	// Route and Holder are zero for an object of another instance's partition.
	Route Route
	// Holder is the environment that the claim names, be it void or not.
	Holder string
	// Problem is empty if there is none.
	Problem Problem
	// Pause is the one that holds, or is to be written, or nil. [Decide] never sets it.
	Pause *format.Pause
	// Reserved says that another environment works on the object, because the API server refuses its claim.
	Reserved bool
	// RetryIn is zero unless the verdict takes the place of a patch that the API server
	// refuses. [Decide] never sets it. Ask again after this long.
	RetryIn time.Duration

	// Task is what the member must do before the verdict can change, if anything.
	Task Task
}

// Explain words a verdict's problem, with the way out.
func (v *View) Explain(o Object, verdict Verdict) string {
	route, claim := verdict.Route, format.Quote(o.annotation(o.Keys.Claim))
	switch verdict.Problem {
	case UnreadableRoute:
		_, err := format.ParseRoute(route.Text)
		return fmt.Sprintf("The object stays where it is: %v. Correct the %s's annotation %s.", err, route.Source, o.Keys.Route)
	case UnknownEnvironment:
		return fmt.Sprintf("It is routed to %q, and no such environment is known. %s. Start it, or correct the annotation %s.",
			route.Environment, listOr("These exist: ", v.Environments(roster.Absent), "Nor has any other"), o.Keys.Route)
	case AbsentEnvironment:
		return fmt.Sprintf("It is routed to %q, which has no working instance. %s. Start one, or change the annotation %s.",
			route.Environment, listOr("These have one: ", v.Environments(roster.Running), "Nor has any other environment"), o.Keys.Route)
	case ForeignClaim:
		return fmt.Sprintf("Its claim %s is from an instance with another Lease namespace. Give every instance the same --lease-namespace; "+
			"if that instance is gone for good, remove the annotation %s.", claim, o.Keys.Claim)
	case MalformedClaim:
		return fmt.Sprintf("Its claim %s is malformed, and will be replaced after one lease duration. Leave the annotation %s to the operator.", claim, o.Keys.Claim)
	default:
		return ""
	}
}

func listOr(lead string, names []string, none string) string {
	if len(names) == 0 {
		return none
	}
	return lead + strings.Join(names, ", ")
}
