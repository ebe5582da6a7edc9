package shardtest

import (
	"context"
	"fmt"
	"slices"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/shardmanager"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

type instance struct {
	*shardmanager.Manager
	environment string
	// done is closed when the manager's Start has returned.
	done chan struct{}
}

// Start starts an instance of an environment: call it twice for two replicas. It
// returns once every instance has its share of the work and knows of the others.
// The instance runs until the test ends or stop is called.
func (o *Operator) Start(environment string) (stop func()) {
	o.t.Helper()
	in := o.newInstance(o.clean(environment))
	ctx, cancel := context.WithCancel(context.Background())
	var err error
	go func() {
		defer close(in.done)
		err = in.Start(ctx)
	}()
	o.running = append(o.running, in)
	stop = sync.OnceFunc(func() {
		o.running = slices.DeleteFunc(o.running, func(other *instance) bool { return other == in })
		cancel()
		if <-in.done; err != nil {
			o.t.Errorf("shardtest: an instance of %s ended with an error: %v", in.environment, err)
		}
	})
	o.t.Cleanup(stop)
	o.wait(in.environment+" to start", o.settled)
	return stop
}

func (o *Operator) newInstance(environment string) *instance {
	o.t.Helper()
	shards, options := o.options.Envshard, o.options.Manager
	shards.Environment = environment
	options.LeaderElection, options.LeaderElectionID = false, ""
	options.Metrics.BindAddress, options.HealthProbeBindAddress = "0", "0"
	options.Controller.SkipNameValidation = new(true)
	mgr, err := shards.NewManager(o.config, options)
	o.must(err)
	in := &instance{Manager: mgr.(*shardmanager.Manager), environment: environment, done: make(chan struct{})}
	in.OnReconciled(func(uid types.UID) { o.record(uid, environment) })
	if err := o.options.Setup(mgr); err != nil {
		in.Discard()
		o.t.Fatalf("shardtest: Setup failed: %v", err)
	}
	return in
}

func (in *instance) ended() bool {
	select {
	case <-in.done:
		return true
	default:
		return false
	}
}

// settled returns nil if a new object would go straight to its final owner.
func (o *Operator) settled() error {
	served := map[string]int{}
	for _, in := range o.running {
		if err := in.Ready(nil); err != nil {
			return fmt.Errorf("%s is not ready: %w", in.environment, err)
		}
		view := in.View()
		if view.Partitions().Len() == 0 {
			return fmt.Errorf("an instance of %s has no partitions", in.environment)
		}
		served[in.environment] += view.Partitions().Len()
		for _, other := range o.running {
			if !slices.Contains(view.Environments(roster.Running), other.environment) {
				return fmt.Errorf("%s has not heard of %s", in.environment, other.environment)
			}
		}
	}
	for environment, partitions := range served {
		if partitions != (format.Set{}).Complement().Len() {
			return fmt.Errorf("%s has instances outside this test: give each parallel test its own Envshard.Operator", environment)
		}
	}
	return nil
}

// deleteLeases spares the next test the wait of an environment that keeps
// coming and going.
func (o *Operator) deleteLeases() {
	// Metadata needs no place in the author's scheme.
	leases := &metav1.PartialObjectMetadata{}
	leases.SetGroupVersionKind(coordinationv1.SchemeGroupVersion.WithKind("Lease"))
	err := o.client.DeleteAllOf(context.Background(), leases,
		client.InNamespace(o.options.Envshard.LeaseNamespace), client.MatchingLabels{lease.GroupLabel: o.options.Envshard.Operator})
	if err != nil {
		o.t.Errorf("shardtest: cannot delete the operator's Leases: %v", err)
	}
}
