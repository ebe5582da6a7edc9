package controller

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller/internal/election"
	"envshard.dev/envshard/controller/internal/steward"
	"envshard.dev/envshard/sharding"
)

var (
	errStarting = errors.New("the caches have not synced")
	errElection = errors.New("the leader election Lease cannot be read or renewed")
)

// A door keeps a member standing by for as long as there is a reason to.
type door struct {
	member *sharding.Member

	mu       sync.Mutex
	obstacle error
	election election.State
}

func (d *door) init(member *sharding.Member, guarded bool) {
	d.member = member
	if !guarded {
		d.election = election.Clear
	}
	d.block(errStarting)
}

func (d *door) block(obstacle error) { d.change(func() { d.obstacle = obstacle }) }

func (d *door) elect(state election.State) { d.change(func() { d.election = state }) }

func (d *door) change(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	d.member.StandBy(d.obstacle != nil || d.election != election.Clear)
}

func (d *door) ready() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.obstacle != nil:
		return d.obstacle
	case d.election == election.Taken:
		// A rolling update stops the old process only once we are ready.
		return nil
	case d.election == election.Unknown:
		return errElection
	default:
		return d.member.View().Ready()
	}
}

// heed takes news of the old election Lease.
func (m *shardedManager) heed(state election.State) {
	m.door.elect(state)
	m.singletons.giveWay(state == election.Taken)
}

// newGuard returns the guard of the operator's old election Lease, if it has one.
func newGuard(config *rest.Config, options manager.Options, in *steward.Instance) (*election.Guard, error) {
	if options.LeaderElectionID == "" {
		if options.LeaderElection {
			return nil, errors.New("leader election is on, but its Lease has no name: set LeaderElectionID, also beside a lock of your own")
		}
		return nil, nil
	}
	if options.LeaderElectionConfig != nil {
		config = options.LeaderElectionConfig
	}
	// A limiter that is shared with reconciles could hold up a renewal.
	config = rest.CopyConfig(config)
	config.RateLimiter = nil
	leases, err := coordinationclient.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("cannot build a client for the leader election Lease: %w", err)
	}
	// This is where controller-runtime looks. Outside a pod there is no such file.
	podNamespace, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	namespace := cmp.Or(options.LeaderElectionNamespace, strings.TrimSpace(string(podNamespace)), in.Config.LeaseNamespace)
	return &election.Guard{
		Leases: leases.Leases(namespace), Name: options.LeaderElectionID,
		Duration: election.Outlasting(ptr.Deref(options.LeaseDuration, 15*time.Second), in.Config.LeaseDuration, in.Config.DrainTimeout),
		Identity: "envshard/" + in.Config.Operator,
		Hold:     options.LeaderElection && in.Config.Environment == in.Config.Profile.DefaultEnvironment,
		Clock:    in.Clock, Log: in.Log,
	}, nil
}
