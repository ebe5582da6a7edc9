package driver

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/sharding"
)

// Start returns once the controllers that the manager starts with are ready. The
// work goes on in tasks, until ctx ends.
func (in *Instance) Start(ctx context.Context, tasks *sync.WaitGroup) error {
	in.life, in.tasks = ctx, tasks
	close(in.begun)
	tasks.Go(func() { in.reportHealth(ctx) })
	early := slices.DeleteFunc(slices.Clone(in.dispatchers.all()), func(disp *Dispatcher) bool { return !disp.early })
	for _, disp := range early {
		if err := disp.placer.attach(ctx, disp); err != nil {
			return err
		}
	}
	for _, disp := range early {
		select {
		case <-disp.started.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	in.describeMu.Lock()
	defer in.describeMu.Unlock()
	in.announce()
	return nil
}

// End empties the queues of the controllers that were still waiting for their first
// partitions. Otherwise all their workers would wake just as their queue is shut down,
// and that can deadlock the priority queue of controller-runtime 0.24.
func (in *Instance) End(patience time.Duration) {
	close(in.ended)
	deadline := time.Now().Add(patience)
	for _, disp := range in.dispatchers.all() {
		// A queue has no signal for being empty.
		for disp.started.isSet() && !disp.placer.ready().isSet() && disp.backlogged() && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func (in *Instance) watchRoutes() error {
	switch err := in.Routes.Start(in.life); {
	case apierrors.IsForbidden(err) && len(in.CacheOptions.DefaultNamespaces) > 0:
		// An operator confined to some namespaces often has no ClusterRole.
		in.Log.Info("Routes on namespaces are ignored, because the operator may not list namespaces")
		return nil
	case apierrors.IsForbidden(err):
		return fmt.Errorf(`%w. Run "envshard rbac" to print the Role this needs`, err)
	default:
		return err
	}
}

// probe fails at once where an informer would wait in silence for a permission.
func (d *Driver) probe(ctx context.Context) error {
	if err := d.list(ctx, "", 1, func(*metav1.PartialObjectMetadata) bool { return false }); apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

// CheckLeaseNamespace looks for a sign that the instance was given the wrong Lease
// namespace: there are claims, and all are from another. It reports one, and
// returns that as an error.
func (in *Instance) CheckLeaseNamespace(ctx context.Context) error {
	keys := &in.Config.Profile.Keys
	report := func() error { return nil }
	for _, d := range in.drivers.all() {
		if !d.running() {
			continue
		}
		ours := false
		err := d.list(ctx, keys.Holder, 100, func(object *metav1.PartialObjectMetadata) bool {
			claim, ok := sharding.ParseReference(object.Annotations[keys.Claim])
			if ours = ok && claim.MadeIn(in.Config.LeaseNamespace); ok && !ours {
				report = func() error { return in.reportForeignClaim(d.identify(object), claim) }
			}
			return !ours
		})
		if err != nil || ours {
			return err
		}
	}
	return report()
}
