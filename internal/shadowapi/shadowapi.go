// Package shadowapi is what "envshard diff" and the shadow that it runs say to
// each other, as JSON through the command's proxy. The two may be of different
// releases, so fields are only ever added.
package shadowapi

import (
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
)

// Variable is set in a shadow's environment, to the URL of the proxy.
const Variable = "ENVSHARD_SHADOW"

// Environment is the one that a shadow is told to name. It joins none.
const Environment = "shadow"

const (
	// HelloPath takes a [Hello] and answers with a [Plan]. The reply stays open
	// for as long as the command wants the shadow to run.
	HelloPath = "/envshard/v1/hello"
	// ReportPath takes a [Report], and answers with a list of [Written].
	ReportPath = "/envshard/v1/report"

	// ReconcileHeader on a request has the ID of the reconcile that makes it.
	ReconcileHeader = "Envshard-Reconcile"
	// WroteHeader on a reply has the name of an object that the request wrote.
	// It is for a shadow that does not ask for [Written].
	WroteHeader = "Envshard-Wrote"
)

// Hello is a shadow's first message.
type Hello struct {
	Operator string `json:"operator"`
	// Allowed says that the operator's author has opted in.
	Allowed bool `json:"allowed"`
	// OwnKeys are the labels, annotations and finalizers that the library keeps on objects.
	OwnKeys []string `json:"ownKeys"`
}

// A Plan has the objects to reconcile.
type Plan struct {
	Objects []Object `json:"objects"`
	// MaxReconciles limits how often a controller reconciles one of them. It is
	// zero if the command is of a release that cannot follow more than one reconcile.
	MaxReconciles int `json:"maxReconciles,omitempty"`
}

// An Object names one.
type Object struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// A Report has one piece of news.
type Report struct {
	Reconciled *Reconciled `json:"reconciled,omitempty"`
	// AwaitedKind is a chosen kind for which the build has no controller so far.
	AwaitedKind string    `json:"awaitedKind,omitempty"`
	Finished    *Finished `json:"finished,omitempty"`
	// Known is the number of changes that the shadow has heard of. If it is set, the reply has the later ones.
	Known *int `json:"known,omitempty"`
}

// Written says that a dry run has changed an object.
type Written struct {
	Object  Object `json:"object"`
	Version string `json:"version"`
	// By is the ID of the reconcile, if that is known.
	By string `json:"by,omitempty"`
	// Content is empty if the object was deleted.
	Content json.RawMessage `json:"content,omitempty"`
}

// Reconciled says that a reconcile has ended. Those of one object in one controller share an ID.
type Reconciled struct {
	ID         string `json:"id"`
	Controller string `json:"controller"`
	Object     Object `json:"object"`
	Error      string `json:"error,omitempty"`
}

// Finished says that there will be no further reconcile.
type Finished struct {
	// NotRun names the controllers and other Runnables that a shadow leaves out.
	NotRun []string `json:"notRun,omitempty"`
	// Rounds is the largest number of reconciles that an object had. It is zero
	// if the shadow is of a release that reconciles each only once.
	Rounds int `json:"rounds,omitempty"`
	// Unsettled has the IDs of the reconciles that the limit cut short.
	Unsettled []string `json:"unsettled,omitempty"`
}

// MatchesFields judges a field selector for an object that the API server does not
// have. It takes a field's name for its path, which holds for nearly all of them.
func MatchesFields(selector fields.Selector, object *unstructured.Unstructured) bool {
	values := fields.Set{}
	for _, requirement := range selector.Requirements() {
		if value, found, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(requirement.Field, ".")...); found {
			values[requirement.Field] = fmt.Sprint(value)
		}
	}
	return selector.Matches(values)
}
