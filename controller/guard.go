package controller

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller/internal/election"
	"envshard.dev/envshard/controller/internal/steward"
)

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
		Hold:     options.LeaderElection && in.Config.IsDefault(),
		Clock:    in.Clock, Log: in.Log,
	}, nil
}
