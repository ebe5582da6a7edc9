package report

import (
	"path"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/dryrun"
	"envshard.dev/envshard/cmd/envshard/internal/mask"
)

// A Diff is what a build would do to some objects.
type Diff struct {
	Operator       string `json:"operator"`
	LeaseNamespace string `json:"leaseNamespace"`
	// Reconciles has those that would change something, or went wrong.
	Reconciles []Reconcile `json:"reconciles"`
	// Skipped are the chosen objects for which no controller of the build asked.
	Skipped []Reference `json:"skipped,omitempty"`
	// NotRun names the controllers and other Runnables that a shadow leaves out.
	NotRun  []string    `json:"notRun,omitempty"`
	Summary DiffSummary `json:"summary"`
}

// A Reconcile is the effect of one controller on one object.
type Reconcile struct {
	// Object is zero for the writes that cannot be traced to a reconcile.
	Object     Reference    `json:"object,omitzero"`
	Controller string       `json:"controller,omitempty"`
	Changes    []Difference `json:"changes,omitempty"`
	Refused    []Refused    `json:"refused,omitempty"`
	Error      string       `json:"error,omitempty"`
	// Unsettled says that the limit on reconciles was met before they had stopped changing things.
	Unsettled bool `json:"unsettled,omitempty"`
}

// Refused is a write that would not go through, or that has no dry run.
type Refused struct {
	Verb string `json:"verb"`
	// Resource is as in "deployments.apps/status".
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	Reason    string `json:"reason"`
}

// A DiffSummary counts objects, but for Refused, which counts writes, and Failed, which counts reconciles.
type DiffSummary struct {
	Chosen     int `json:"chosen"`
	Reconciled int `json:"reconciled"`
	Created    int `json:"created"`
	// Changed includes the objects that would be replaced.
	Changed   int `json:"changed"`
	Deleted   int `json:"deleted"`
	Restarts  int `json:"restarts"`
	Refused   int `json:"refused"`
	Failed    int `json:"failed"`
	Unsettled int `json:"unsettled"`
	// Rounds is the largest number of reconciles that an object had.
	Rounds int `json:"rounds"`
}

// NewDiff makes a report of a shadow's record, with no value of a Secret in it. It uses the record up.
func NewDiff(operator cluster.Operator, chosen []cluster.Object, record dryrun.Record, secrets mask.Mask) Diff {
	d := Diff{Operator: operator.Name, LeaseNamespace: operator.LeaseNamespace, Reconciles: []Reconcile{}, NotRun: record.NotRun}
	reconciled, unsettled := sets.Set[Reference]{}, sets.New(record.Unsettled...)
	for _, recorded := range record.Reconciles {
		r := Reconcile{Object: Reference(recorded.Object), Controller: recorded.Controller, Error: secrets.Text(recorded.Error)}
		r.Unsettled = unsettled.Has(recorded.ID)
		reconciled.Insert(r.Object)
		for _, change := range recorded.Changes {
			if difference, differs := newDifference(change, record.OwnKeys, secrets); differs {
				r.Changes = append(r.Changes, difference)
			}
		}
		for _, w := range recorded.Refusals {
			resource := path.Join(schema.GroupResource{Group: w.Group, Resource: w.Resource}.String(), w.Subresource)
			r.Refused = append(r.Refused, Refused{w.Verb, resource, w.Namespace, w.Name, secrets.Text(w.Reason)})
		}
		if r.Error != "" || r.Unsettled || len(r.Changes)+len(r.Refused) > 0 {
			d.Reconciles = append(d.Reconciles, r)
		}
	}
	for _, object := range chosen {
		if !reconciled.Has(ReferenceTo(object)) {
			d.Skipped = append(d.Skipped, ReferenceTo(object))
		}
	}
	d.Summary = summarize(d.Reconciles)
	d.Summary.Chosen, d.Summary.Reconciled, d.Summary.Rounds = len(chosen), len(chosen)-len(d.Skipped), record.Rounds
	return d
}

func summarize(reconciles []Reconcile) (s DiffSummary) {
	changed, restarts, unsettled := sets.Set[Reference]{}, sets.Set[Reference]{}, sets.Set[Reference]{}
	objects := map[Action]sets.Set[Reference]{Create: {}, Update: changed, Replace: changed, Delete: {}}
	for _, r := range reconciles {
		for _, c := range r.Changes {
			if objects[c.Action].Insert(c.Object); c.RestartsPods {
				restarts.Insert(c.Object)
			}
		}
		if s.Refused += len(r.Refused); r.Error != "" {
			s.Failed++
		}
		if r.Unsettled {
			unsettled.Insert(r.Object)
		}
	}
	s.Created, s.Changed, s.Deleted, s.Restarts = len(objects[Create]), len(changed), len(objects[Delete]), len(restarts)
	s.Unsettled = len(unsettled)
	return s
}
