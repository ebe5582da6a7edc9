package leaseclient

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"envshard.dev/envshard/lease"
)

// A Client reads and writes one group of Leases in one namespace. It has
// connections and a rate limiter of its own, so that a busy operator cannot
// starve its renewals.
type Client struct {
	namespace, group string
	timeout          time.Duration
	// The watch has a connection to itself, so that it can try another without
	// breaking a renewal.
	requests, watches connection
	relist            chan struct{}
	narrowTo          atomic.Pointer[string]
	// hangUps counts the times that the connections were closed after a timeout.
	hangUps atomic.Uint64
}

type connection struct {
	coordinationclient.LeaseInterface
	dialer *connrotation.Dialer
}

// New returns a client for the Leases whose [lease.GroupLabel] is group. It
// gives up on a request after timeout.
func New(config *rest.Config, namespace, group string, timeout time.Duration) (_ *Client, err error) {
	c := &Client{namespace: namespace, group: group, timeout: timeout, relist: make(chan struct{}, 1)}
	if c.requests, err = c.connect(config); err != nil {
		return nil, err
	}
	if c.watches, err = c.connect(config); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Client) connect(config *rest.Config) (connection, error) {
	config = rest.CopyConfig(config)
	dial := config.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: c.timeout}).DialContext
	}
	dialer := connrotation.NewDialer(dial)
	// client-go shares a transport between configs unless their Dial differs.
	config.Dial = dialer.DialContext
	config.RateLimiter, config.QPS, config.Burst, config.Timeout = nil, 50, 100, 0
	client, err := coordinationclient.NewForConfig(config)
	if err != nil {
		return connection{}, fmt.Errorf("cannot build a client for Leases: %w", err)
	}
	return connection{client.Leases(c.namespace), dialer}, nil
}

// Close drops the client's connections.
func (c *Client) Close() {
	c.requests.dialer.CloseAll()
	c.watches.dialer.CloseAll()
}

// Write sends one request. [Lost] tells a lost race from a failure.
func (c *Client) Write(ctx context.Context, request lease.Request) error {
	_, err := c.Store(ctx, request)
	return err
}

// Store is [Client.Write], and also returns the version that a create or an update made.
func (c *Client) Store(ctx context.Context, request lease.Request) (lease.Record, error) {
	// client-go would log a reply that is cut short, which is the caller's to judge.
	ctx, end := c.begin(logr.NewContext(ctx, logr.Discard()))
	defer end()
	switch {
	case request.Delete:
		guard := &metav1.Preconditions{UID: &request.UID, ResourceVersion: &request.Version}
		return lease.Record{}, c.failure("delete", request.Name, c.requests.Delete(ctx, request.Name, metav1.DeleteOptions{Preconditions: guard}))
	case request.Version == "":
		stored, err := c.requests.Create(ctx, request.Lease(c.group), metav1.CreateOptions{})
		if err == nil {
			return lease.RecordOf(stored), nil
		}
		if apierrors.IsAlreadyExists(err) {
			if err := c.relabel(ctx, request.Name); err != nil {
				return lease.Record{}, c.failure("update", request.Name, err)
			}
		}
		return lease.Record{}, c.failure("create", request.Name, err)
	default:
		stored, err := c.requests.Update(ctx, request.Lease(c.group), metav1.UpdateOptions{})
		if err != nil {
			return lease.Record{}, c.failure("update", request.Name, err)
		}
		return lease.RecordOf(stored), nil
	}
}

// relabel restores the group label on a Lease of ours that lost it. Without the
// label the watch does not show the Lease, yet every create fails because it
// exists.
func (c *Client) relabel(ctx context.Context, name string) error {
	stored, err := c.requests.Get(ctx, name, metav1.GetOptions{})
	if err != nil || stored.Labels[lease.GroupLabel] == c.group {
		return err
	}
	if !metav1.HasAnnotation(stored.ObjectMeta, lease.DataAnnotation) {
		return errors.New("something else made a Lease of that name. Delete it, or choose another Lease namespace")
	}
	metav1.SetMetaDataLabel(&stored.ObjectMeta, lease.GroupLabel, c.group)
	_, err = c.requests.Update(ctx, stored, metav1.UpdateOptions{})
	return err
}

// begin limits a request's time. If that runs out, end closes the connections, because a dead HTTP/2
// connection would take 45 s to notice. It does not if they have been closed meanwhile: client-go
// then repeats a read in the time that is left, and its failure would cut short every later request.
func (c *Client) begin(ctx context.Context) (_ context.Context, end func()) {
	hangUps := c.hangUps.Load()
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	return ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) && c.hangUps.CompareAndSwap(hangUps, hangUps+1) {
			c.Close()
		}
		cancel()
	}
}

// failure adds the Lease and the way out to an error.
func (c *Client) failure(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	what := fmt.Sprintf("cannot %s Lease %s/%s", verb, c.namespace, name)
	if name == "" {
		what = fmt.Sprintf("cannot %s Leases in %s", verb, c.namespace)
	}
	if wayOut := advice(err, c.namespace); wayOut != "" {
		return fmt.Errorf("%s: %w. %s", what, err, wayOut)
	}
	return fmt.Errorf("%s: %w", what, err)
}
