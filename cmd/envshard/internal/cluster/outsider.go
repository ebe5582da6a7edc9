package cluster

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"envshard.dev/envshard/internal/oldlease"
	"envshard.dev/envshard/internal/protocol/roster"
)

// maxOutsiderWait bounds the wait for a renewal. Anybody can write a Lease that lasts for years.
const maxOutsiderWait = 30 * time.Second

// An Outsider is a process without envshard that leads an operator: the old version, during
// an adoption or after going back.
type Outsider struct {
	Operator, Holder string
	// Lease is the namespace and name of the one for leader election.
	Lease string
}

func (o *Outsider) String() string {
	return fmt.Sprintf("A process without envshard leads %.64s: %.100q holds the Lease %s", o.Operator, o.Holder, o.Lease)
}

// OutsiderOf returns nil if the operator's default environment runs, and otherwise asks [Connection.Outsider].
func (c *Connection) OutsiderOf(ctx context.Context, s *Snapshot) *Outsider {
	if e, _ := s.Environment(s.Operator.DefaultEnvironment); e.Presence == roster.Running {
		return nil
	}
	return c.Outsider(ctx, s.Operator.Name, s.Operator.LeaseNamespace)
}

// Outsider returns one that is seen to renew its Lease, of some operator or of any. It returns
// nil if there is none, or if that cannot be told: it only ever makes another message clearer.
func (c *Connection) Outsider(ctx context.Context, operator, leaseNamespace string) *Outsider {
	options, namespace := metav1.ListOptions{LabelSelector: oldlease.Label}, ""
	if operator != "" {
		options.LabelSelector += "=" + operator
	}
	list := func() (*coordinationv1.LeaseList, error) {
		ctx, cancel := context.WithTimeout(ctx, c.timeout)
		defer cancel()
		return c.leases.Leases(namespace).List(ctx, options)
	}
	defer c.term.EndProgress()
	first := map[string]*metav1.MicroTime{}
	for began := time.Now(); ; {
		leases, err := list()
		if apierrors.IsForbidden(err) && namespace != leaseNamespace {
			namespace = leaseNamespace
			continue
		} else if err != nil {
			return nil
		}
		undecided := false
		for _, l := range leases.Items {
			o := &Outsider{l.Labels[oldlease.Label], ptr.Deref(l.Spec.HolderIdentity, ""), l.Namespace + "/" + l.Name}
			renewed, seen := first[o.Lease]
			switch duration := time.Duration(ptr.Deref(l.Spec.LeaseDurationSeconds, 0)) * time.Second; {
			case o.Holder == "" || o.Holder == oldlease.Holder(o.Operator):
			case seen && !renewed.Equal(l.Spec.RenewTime):
				return o
			case time.Since(began) < min(duration, maxOutsiderWait):
				first[o.Lease], undecided = l.Spec.RenewTime, true
			}
		}
		if !undecided {
			return nil
		}
		c.term.Progressf("Waiting for a leader election Lease to renew or run out")
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
	}
}
