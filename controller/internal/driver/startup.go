package driver

import (
	"context"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/format"
)

// Start returns once the controllers that the manager starts with are ready. The
// work goes on in tasks, until ctx ends.
func (in *Instance) Start(ctx context.Context, tasks *sync.WaitGroup) error {
	in.tasks.start(ctx, tasks)
	atStart := slices.DeleteFunc(slices.Clone(in.registry.dispatchers.All()), func(disp *Dispatcher) bool { return !disp.atStart })
	for _, disp := range atStart {
		if err := disp.placer.attach(ctx, disp); err != nil {
			return err
		}
	}
	for _, disp := range atStart {
		select {
		case <-disp.started.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	in.placementMu.Lock()
	defer in.placementMu.Unlock()
	in.publishPlacement()
	return nil
}

// End empties the queues of the controllers that were still waiting for their first
// partitions. Otherwise all their workers would wake just as their queue is shut down,
// and that can deadlock the priority queue of controller-runtime 0.24.
func (in *Instance) End(timeout time.Duration) {
	close(in.ended)
	deadline := time.Now().Add(timeout)
	for _, disp := range in.registry.dispatchers.All() {
		// A queue has no signal for being empty.
		for disp.started.IsSet() && !disp.placer.ready().IsSet() && disp.backlogged() && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

// probe fails at once if the operator may not list the kind. An informer would retry in silence.
func (d *Driver) probe(ctx context.Context) error {
	if err := d.Store.List(ctx, d.Kind, "", 1, func(*metav1.PartialObjectMetadata) bool { return false }); apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

// CheckLeaseNamespace looks for a sign that the instance was given the wrong Lease
// namespace: there are claims, and all are from another. It reports one, and
// returns that as an error.
func (in *Instance) CheckLeaseNamespace(ctx context.Context) error {
	keys := &in.deps.Config.Profile.Keys
	report := func() error { return nil }
	for _, d := range in.registry.drivers.All() {
		if !d.running() {
			continue
		}
		ours := false
		err := d.Store.List(ctx, d.Kind, keys.Holder, 100, func(object *metav1.PartialObjectMetadata) bool {
			claim, ok := format.ParseReference(object.Annotations[keys.Claim])
			if ours = ok && claim.MadeIn(in.deps.Config.LeaseNamespace); ok && !ours {
				report = func() error { return in.deps.Reporter.ForeignClaim(d.Identify(object), claim) }
			}
			return !ours
		})
		if err != nil || ours {
			return err
		}
	}
	return report()
}
