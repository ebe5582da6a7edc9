package release

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
)

// namesShown is how many objects a question names. --dry-run lists them all.
const namesShown = 20

// Describe says what the plan would take off which objects, for a person to agree to.
func (p *Plan) Describe() {
	keys, term := p.Operator.Keys, p.Connection.Reporter()
	if p.spared > 0 {
		term.Warnf("%s also has claims from another Lease namespace. Leaving alone %s with no claim from %q.",
			p.Operator.Name, terminal.Count(p.spared, "object"), p.Operator.LeaseNamespace)
	}
	if p.Empty() {
		term.Notef("There is nothing to release.")
		return
	}
	if len(p.snapshot.Leases()) == 0 {
		term.Warnf("%s has no Lease in %q. If it keeps them elsewhere, it may still be running.", p.Operator.Name, p.Operator.LeaseNamespace)
	}
	term.Notef("Releasing from %s, with its Leases in %s:", p.Operator.Name, p.Operator.LeaseNamespace)
	for _, kind := range p.Operator.Kinds {
		count := 0
		for _, object := range p.marked {
			if cluster.Resource(object.Kind) == cluster.Resource(kind) {
				count++
			}
		}
		term.Notef("  kind         %s: %s", cluster.Resource(kind), terminal.Count(count, "object"))
	}
	term.Notef("  annotations  %s", strings.Join([]string{keys.Claim, keys.Loan, keys.Pause()}, ", "))
	term.Notef("  labels       %s, %s", keys.Holder, keys.Partition)
	term.Notef("  finalizers   %s", strings.Join(sets.List(sets.New(keys.FormerFinalizers...).Insert(keys.Finalizer)), ", "))
	term.Notef("  Leases       %d", len(p.leases))

	p.describeEndingPauses(term)

	unclean := slices.DeleteFunc(slices.Clone(p.marked), func(o cluster.Object) bool { return !slices.ContainsFunc(o.Finalizers, keys.OwnsFinalizer) })
	if len(unclean) > 0 {
		term.Notef("%s will miss the operator's cleanup:", terminal.Count(len(unclean), "object"))
	}
	for i, object := range unclean {
		if i == namesShown {
			term.Notef("  and %d more, which --dry-run lists", len(unclean)-i)
			break
		}
		if object.DeletionTimestamp != nil {
			term.Notef("  %s, which is terminating", object)
		} else {
			term.Notef("  %s", object)
		}
	}
}

// describeEndingPauses names the pauses that a release ends. Somebody may be counting on one.
func (p *Plan) describeEndingPauses(term cluster.Reporter) {
	var ending []string
	if len(p.leases) > 0 {
		for _, pause := range (report.Judge{Snapshot: p.snapshot, ServerTime: time.Now()}).WidePauses() {
			ending = append(ending, pause.Describe())
		}
	}
	for _, object := range p.marked {
		for _, pause := range format.ParsePauses(object.Annotations[p.Operator.Keys.Pause()]).At(time.Now()) {
			ending = append(ending, fmt.Sprintf("%s, %s", object, report.DescribePause(pause)))
		}
	}
	if len(ending) > 0 {
		term.Notef("%s will end, and whatever runs next will reconcile those objects:", terminal.Count(len(ending), "pause"))
	}
	for i, line := range ending {
		if i == namesShown {
			term.Notef("  and %d more", len(ending)-i)
			break
		}
		term.Notef("  %s", line)
	}
}
