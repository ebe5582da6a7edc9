package report

import (
	"cmp"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
)

// Top says how busy some operators have been in the last lease duration.
type Top struct {
	Operators []Load `json:"operators"`
}

// A Load is that of one operator. Its lists have the busiest first.
type Load struct {
	Name           string         `json:"name"`
	LeaseNamespace string         `json:"leaseNamespace"`
	Instances      []InstanceLoad `json:"instances"`
	Objects        []ObjectLoad   `json:"objects"`
}

// An InstanceLoad is that of one instance.
type InstanceLoad struct {
	Environment string           `json:"environment"`
	ID          string           `json:"id"`
	Host        string           `json:"host"`
	State       cluster.Liveness `json:"state"`
	Stuck       string           `json:"stuck,omitempty"`
	// Measured is false, and the rest zero, for one that has just started or whose release does not measure.
	Measured bool `json:"measured"`
	Objects  int  `json:"objects"`
	// Utilization is the part of the time for which its busiest controller's workers were busy.
	Utilization float64 `json:"utilization"`
	Queue       int     `json:"queue"`
	Rates
}

// An ObjectLoad is that of one object.
type ObjectLoad struct {
	Object      Reference `json:"object"`
	Environment string    `json:"environment"`
	Instance    string    `json:"instance"`
	// Workers is how many workers it kept busy.
	Workers float64 `json:"workers"`
	Rates
	// Trigger is why it was last reconciled.
	Trigger format.Trigger `json:"trigger,omitzero"`
}

// Rates are for one second.
type Rates struct {
	Reconciles float64 `json:"reconcilesPerSecond"`
	Errors     float64 `json:"errorsPerSecond"`
	Writes     float64 `json:"writesPerSecond"`
	Conflicts  float64 `json:"conflictsPerSecond"`
}

func ratesOf(c format.Counts, milliseconds int64) Rates {
	rate := func(n int64) float64 { return rounded(ratio(1000*float64(n), milliseconds)) }
	return Rates{rate(c.Reconciles), rate(c.Errors), rate(c.Writes), rate(c.Conflicts)}
}

// ratio is zero where there is nothing to divide by.
func ratio[A, B int | int64 | float64](a A, b B) float64 {
	if b <= 0 {
		return 0
	}
	return float64(a) / float64(b)
}

func rounded(x float64) float64 { return math.Round(1000*x) / 1000 }

func referenceOf(o format.ObjectCounts) Reference {
	return Reference{schema.FromAPIVersionAndKind(o.APIVersion, o.Kind).Group, o.Kind, o.Namespace, o.Name}
}

// atWork reports whether an instance takes part in its environment's work, as far as is known.
func atWork(s *cluster.Snapshot, environment string, i roster.Instance) bool {
	state := s.Liveness(environment, i)
	return (i.Role == format.Working || i.Role == format.Leaving) && (state == cluster.Live || state == cluster.Unconfirmed)
}

// LoadOf reads an operator's load from its Leases.
func LoadOf(s *cluster.Snapshot) Load {
	load := Load{Name: s.Operator.Name, LeaseNamespace: s.Operator.LeaseNamespace, Instances: []InstanceLoad{}, Objects: []ObjectLoad{}}
	for environment, i := range s.Instances() {
		if !atWork(s, environment, i) {
			continue
		}
		row := InstanceLoad{Environment: environment, ID: i.ID, Host: i.Host, State: s.Liveness(environment, i), Stuck: i.Stuck}
		if w := i.Work; w != nil {
			period := w.Recent.Milliseconds
			row.Measured, row.Objects, row.Utilization, row.Queue, row.Rates = true, w.Objects, ratio(i.Utilization, 100), w.Queue, ratesOf(w.Recent, period)
			for _, o := range w.Busiest {
				load.Objects = append(load.Objects, ObjectLoad{referenceOf(o), environment, i.ID, rounded(ratio(o.Milliseconds, period)), ratesOf(o.Counts, period), o.Trigger})
			}
		}
		load.Instances = append(load.Instances, row)
	}
	slices.SortStableFunc(load.Instances, func(a, b InstanceLoad) int {
		return cmp.Or(cmp.Compare(b.Utilization, a.Utilization), cmp.Compare(b.Queue, a.Queue), cmp.Compare(b.Reconciles, a.Reconciles))
	})
	slices.SortStableFunc(load.Objects, func(a, b ObjectLoad) int {
		return cmp.Or(cmp.Compare(b.Workers, a.Workers), cmp.Compare(b.Reconciles, a.Reconciles))
	})
	return load
}
