package shardmanager

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller/internal/election"
	"envshard.dev/envshard/internal/oldlease"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/lease"
)

// newElectionGuard returns the guard of the Lease that the operator used for leader
// election before it had envshard. It returns nil if there is no such Lease.
func newElectionGuard(restConfig *rest.Config, options manager.Options, config *member.Config, clock lease.Clock, log logr.Logger) (*election.Guard, error) {
	if options.LeaderElectionID == "" {
		if options.LeaderElection {
			return nil, errors.New("leader election is on, but its Lease has no name: set LeaderElectionID, also beside a lock of your own")
		}
		return nil, nil
	}
	// A limiter that is shared with reconciles could hold up a renewal.
	restConfig = rest.CopyConfig(cmp.Or(options.LeaderElectionConfig, restConfig))
	restConfig.RateLimiter = nil
	leases, err := coordinationclient.NewForConfig(restConfig)
	if err != nil {
		return nil, fmt.Errorf("cannot build a client for the leader election Lease: %w", err)
	}
	// controller-runtime takes the Lease's default namespace from this file, which
	// exists only in a pod.
	podNamespace, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	namespace := cmp.Or(options.LeaderElectionNamespace, strings.TrimSpace(string(podNamespace)), config.LeaseNamespace)
	return &election.Guard{
		Leases: leases.Leases(namespace), Name: options.LeaderElectionID,
		Duration: election.SafeDuration(ptr.Deref(options.LeaseDuration, 15*time.Second), config.LeaseDuration, config.DrainTimeout),
		Identity: oldlease.Holder(config.Operator), Operator: config.Operator,
		Hold:  options.LeaderElection && config.IsDefault(),
		Clock: clock, Log: log,
	}, nil
}

// onElectionChange is called with each new state of the old election Lease.
func (m *Manager) onElectionChange(state election.State) {
	if state == election.Taken && m.member.Fence().HasWork() {
		m.abort(fence.ErrOverrun)
	}
	m.joinCondition.setElection(state)
	m.singletons.setOutsiderLeads(state == election.Taken)
}
