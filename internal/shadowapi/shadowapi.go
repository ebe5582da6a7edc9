// Package shadowapi is what "envshard diff" and the shadow that it runs say to
// each other, as JSON through the command's proxy. The two may be of different
// releases, so fields are only ever added.
package shadowapi

// Variable is set in a shadow's environment, to the URL of the proxy.
const Variable = "ENVSHARD_SHADOW"

// Environment is the one that a shadow is told to name. It joins none.
const Environment = "shadow"

const (
	// HelloPath takes a [Hello] and answers with a [Plan]. The reply stays open
	// for as long as the command wants the shadow to run.
	HelloPath = "/envshard/v1/hello"
	// ReportPath takes a [Report].
	ReportPath = "/envshard/v1/report"

	// ReconcileHeader on a request has the ID of the reconcile that makes it.
	ReconcileHeader = "Envshard-Reconcile"
	// WroteHeader on a reply has the name of an object that the request wrote. It may be repeated.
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
}

// Reconciled says that a reconcile has ended.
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
}
