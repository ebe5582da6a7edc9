package report

// Changes is the result of a command that writes.
type Changes struct {
	Operator       string   `json:"operator"`
	LeaseNamespace string   `json:"leaseNamespace"`
	DryRun         bool     `json:"dryRun"`
	Changes        []Change `json:"changes"`
}

// A Change is what a command did to one object.
type Change struct {
	Object Reference `json:"object"`
	Result Result    `json:"result"`
	// To is the route of a Routed object, and the environment of a Lent one.
	To string `json:"to,omitempty"`
}

// A Result is a kind of change.
type Result string

// The results. Only Leases are deleted.
const (
	Routed    Result = "routed"
	Unrouted  Result = "unrouted"
	Unchanged Result = "unchanged"
	Lent      Result = "lent"
	Paused    Result = "paused"
	Resumed   Result = "resumed"
	Released  Result = "released"
	Deleted   Result = "deleted"
)
