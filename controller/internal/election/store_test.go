package election

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

var leases = coordinationv1.Resource("leases")

// A store has one Lease, under compare-and-swap. These tests are about timing,
// which needs a virtual clock; test/adoption has the same on a real server.
type store struct {
	mu      sync.Mutex
	lease   *coordinationv1.Lease
	version int
}

// A link is one process's way to the store.
type link struct {
	coordinationclient.LeaseInterface
	*store
	// hangs makes every request hang, and mute only writes.
	hangs, mute atomic.Bool
	// delay is how long each request takes to arrive.
	delay atomic.Int64
}

func (l *link) Leases(string) coordinationclient.LeaseInterface { return l }

func (l *link) travel(ctx context.Context) {
	if delay := time.Duration(l.delay.Load()); delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
}

func (l *link) Get(ctx context.Context, name string, _ metav1.GetOptions) (*coordinationv1.Lease, error) {
	if l.travel(ctx); l.hangs.Load() || ctx.Err() != nil {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lease == nil {
		return nil, apierrors.NewNotFound(leases, name)
	}
	return l.lease.DeepCopy(), nil
}

func (l *link) Create(ctx context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return l.Update(ctx, lease, metav1.UpdateOptions{})
}

func (l *link) Update(ctx context.Context, lease *coordinationv1.Lease, _ metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	if l.travel(ctx); l.hangs.Load() || l.mute.Load() || ctx.Err() != nil {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lease != nil && l.lease.ResourceVersion != lease.ResourceVersion {
		return nil, apierrors.NewConflict(leases, lease.Name, errors.New("stale"))
	}
	l.lease = lease.DeepCopy()
	l.bump()
	return l.lease.DeepCopy(), nil
}

func (s *store) bump() {
	s.version++
	s.lease.ResourceVersion = strconv.Itoa(s.version)
}

// touch is a change to the Lease's metadata.
func (s *store) touch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bump()
}
