package subject

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"envshard.dev/envshard/test/internal/history"
)

// The operator's names in the cluster. They are spelt out because they are a
// promise to users, which the library must keep.
const (
	Operator  = "subject"
	Route     = Operator + ".envshard.dev/environment"
	Loan      = Operator + ".envshard.dev/loan"
	Claim     = Operator + ".envshard.dev/claim"
	Finalizer = Operator + ".envshard.dev/finalizer"
)

// The keys of a ConfigMap's data. The test writes all but the last two.
const (
	// Want is a number. A reconcile writes only if Done differs from it.
	Want = "want"
	// Work is how long a run takes.
	Work = "work"
	// Every is how soon a reconcile asks for the next.
	Every = "every"
	// Breakpoint is a path. A run that is about to write waits there for as
	// long as the file PATH.PROCESS exists.
	Breakpoint = "breakpoint"
	// Stubborn, if set, makes a run ignore the end of its context.
	Stubborn = "stubborn"

	Done = "done"
	// By is the run that wrote Done.
	By = "by"
)

// CopyOf returns what a history keeps of an object.
func CopyOf(object *corev1.ConfigMap) history.Copy {
	version, _ := strconv.ParseUint(object.ResourceVersion, 10, 64)
	want, _ := strconv.Atoi(object.Data[Want])
	return history.Copy{
		Name: object.Name, Version: version, Want: want, Claim: object.Annotations[Claim],
		Finalizer: slices.Contains(object.Finalizers, Finalizer), Terminating: object.DeletionTimestamp != nil,
	}
}
