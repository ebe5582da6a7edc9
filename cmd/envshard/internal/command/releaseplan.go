package command

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
)

// namesShown is how many objects a question names. --dry-run lists them all.
const namesShown = 20

// A releasePlan is what "release" is about to do.
type releasePlan struct {
	*cluster.Snapshot
	objects []cluster.Object
	leases  []lease.Record
	// spared counts the objects that may be another installation's.
	spared int
	// obstacle says why the objects must not be released as things stand, or returns nil.
	obstacle func(*cluster.Snapshot) error
}

func planRelease(snapshot *cluster.Snapshot, objects []cluster.Object, all bool) (releasePlan, error) {
	p := releasePlan{Snapshot: snapshot}
	// The same operator may be alive with another Lease namespace. If so, an
	// object without a claim could be between two of its environments.
	shared := slices.IndexFunc(objects, p.foreign)
	if shared >= 0 && !all {
		return p, fmt.Errorf("%s has a claim from another Lease namespace than %q. Check --lease-namespace", objects[shared], p.Operator.LeaseNamespace)
	}
	for _, object := range objects {
		switch {
		case !p.Operator.Marked(object):
		case shared >= 0 && !p.Operator.Claimed(object):
			p.spared++
		default:
			p.objects = append(p.objects, object)
		}
	}
	if p.spared > 0 && len(p.objects) == 0 && len(snapshot.Leases()) == 0 {
		return p, fmt.Errorf("%s and every other claimed object belong to another Lease namespace than %q. Check --lease-namespace", objects[shared], p.Operator.LeaseNamespace)
	}
	return p, nil
}

func (p releasePlan) foreign(object cluster.Object) bool {
	return sharding.Decide(p.Operator.Subject(object), p.View(""), p.Now).Problem == sharding.ForeignClaim
}

func (a *app) describeRelease(p releasePlan) {
	keys := p.Operator.Keys
	if p.spared > 0 {
		a.term.Warnf("%s also has claims from another Lease namespace. Leaving alone %s with no claim from %q.",
			p.Operator.Name, terminal.Count(p.spared, "object"), p.Operator.LeaseNamespace)
	}
	if len(p.objects)+len(p.leases) == 0 {
		a.term.Notef("There is nothing to release.")
		return
	}
	if len(p.Leases()) == 0 {
		a.term.Warnf("%s has no Lease in %q. If it keeps them elsewhere, it may still be running.", p.Operator.Name, p.Operator.LeaseNamespace)
	}
	a.term.Notef("Releasing from %s, with its Leases in %s:", p.Operator.Name, p.Operator.LeaseNamespace)
	for _, kind := range p.Operator.Kinds {
		count := 0
		for _, object := range p.objects {
			if cluster.Resource(object.Kind) == cluster.Resource(kind) {
				count++
			}
		}
		a.term.Notef("  kind         %s: %s", cluster.Resource(kind), terminal.Count(count, "object"))
	}
	a.term.Notef("  annotations  %s", strings.Join([]string{keys.Claim, keys.Loan, keys.Pause()}, ", "))
	a.term.Notef("  labels       %s, %s", keys.Holder, keys.Partition)
	a.term.Notef("  finalizers   %s", strings.Join(append([]string{keys.Finalizer}, keys.FormerFinalizers...), ", "))
	a.term.Notef("  Leases       %d", len(p.leases))

	a.describeEndingPauses(p)

	unclean := slices.DeleteFunc(slices.Clone(p.objects), func(o cluster.Object) bool { return !slices.ContainsFunc(o.Finalizers, keys.OwnsFinalizer) })
	if len(unclean) > 0 {
		a.term.Notef("%s will miss the operator's cleanup:", terminal.Count(len(unclean), "object"))
	}
	for i, object := range unclean {
		if i == namesShown {
			a.term.Notef("  and %d more, which --dry-run lists", len(unclean)-i)
			break
		}
		if object.DeletionTimestamp != nil {
			a.term.Notef("  %s, which is terminating", object)
		} else {
			a.term.Notef("  %s", object)
		}
	}
}

// describeEndingPauses names the pauses that a release ends. Somebody may be counting on one.
func (a *app) describeEndingPauses(p releasePlan) {
	var ending []string
	if len(p.leases) > 0 {
		for _, pause := range (report.Judge{Snapshot: p.Snapshot, ServerTime: time.Now()}).WidePauses() {
			ending = append(ending, pause.Describe())
		}
	}
	for _, object := range p.objects {
		for _, pause := range sharding.ParsePauses(object.Annotations[p.Operator.Keys.Pause()]).At(time.Now()) {
			ending = append(ending, fmt.Sprintf("%s, %s", object, report.DescribePause(pause)))
		}
	}
	if len(ending) > 0 {
		a.term.Notef("%s will end, and whatever runs next will reconcile those objects:", terminal.Count(len(ending), "pause"))
	}
	for i, line := range ending {
		if i == namesShown {
			a.term.Notef("  and %d more", len(ending)-i)
			break
		}
		a.term.Notef("  %s", line)
	}
}

// carryOut removes the Leases last, so that a run that fails can be repeated.
func (p releasePlan) carryOut(ctx context.Context, connection *cluster.Connection, observer *cluster.Observer, dryRun cluster.DryRun) ([]change, error) {
	stillFree := func() error {
		snapshot, err := observer.Snapshot()
		if err != nil {
			return err
		}
		return p.obstacle(snapshot)
	}
	changes := make([]change, len(p.objects))
	err := connection.Each(ctx, "Releasing", p.objects, func(i int, object cluster.Object) error {
		changed, err := connection.Edit(ctx, object, dryRun, func(object cluster.Object) (sharding.Patch, error) {
			if err := stillFree(); err != nil || p.foreign(object) || !p.Operator.Marked(object) {
				return nil, err
			}
			return sharding.DisownPatch(p.Operator.Subject(object)), nil
		})
		if changed {
			changes[i] = change{object: object, result: report.Released}
		}
		return err
	})
	if err != nil {
		return changes, err
	}
	for _, record := range p.leases {
		if err := stillFree(); err != nil {
			return changes, err
		}
		if err := connection.DeleteLease(ctx, p.Operator, record, dryRun); err != nil {
			return changes, err
		}
		deleted := cluster.Object{Kind: sharding.Kind{Group: "coordination.k8s.io", Kind: "Lease"}}
		deleted.Namespace, deleted.Name = p.Operator.LeaseNamespace, record.Name
		changes = append(changes, change{object: deleted, result: report.Deleted})
	}
	return changes, nil
}
