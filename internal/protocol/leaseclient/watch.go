package leaseclient

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"envshard.dev/envshard/lease"
)

// Watch lists and watches until ctx ends, and calls seen and failed from the
// calling goroutine. It tries again at a steady pace: an informer's backoff
// would outlast a Lease.
func (c *Client) Watch(ctx context.Context, seen func(lease.Event), failed func(error)) {
	for ctx.Err() == nil {
		pause := time.After(wait.Jitter(c.timeout/10, 0.5))
		if err := c.listAndWatch(ctx, seen); err != nil && ctx.Err() == nil {
			failed(err)
		}
		select {
		case <-ctx.Done():
		case <-pause:
		}
	}
}

// Relist makes [Client.Watch] drop its watch, and start from a fresh list on
// another connection. Unless narrowTo is empty, the new watch leaves out every
// quiet Lease but the one of that name.
func (c *Client) Relist(narrowTo string) {
	c.narrowTo.Store(&narrowTo)
	select {
	case c.relist <- struct{}{}:
	default:
	}
}

// List returns the Leases as they are now, and leaves the watch alone.
func (c *Client) List(ctx context.Context) (lease.Event, error) { return c.list(ctx, c.requests) }

func (c *Client) list(ctx context.Context, on connection) (lease.Event, error) {
	ctx, end := c.begin(ctx)
	defer end()
	// With no resourceVersion the list is current, so history never runs backwards.
	list, err := on.List(ctx, metav1.ListOptions{LabelSelector: lease.Selector(c.group, "")})
	if err != nil {
		return lease.Event{}, c.failure("list", "", err)
	}
	event := lease.Event{Type: lease.Listed, Records: make([]lease.Record, len(list.Items)), Version: list.ResourceVersion}
	for i := range list.Items {
		event.Records[i] = lease.RecordOf(&list.Items[i])
	}
	return event, nil
}

func (c *Client) listAndWatch(ctx context.Context, seen func(lease.Event)) error {
	list, err := c.list(ctx, c.watches)
	if err != nil {
		return err
	}
	// This list also serves a Relist that was asked for meanwhile.
	select {
	case <-c.relist:
	default:
	}
	narrowTo := ptr.Deref(c.narrowTo.Load(), "")
	list.Narrow = narrowTo != ""
	seen(list)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-c.relist:
			cancel()
		case <-ctx.Done():
		}
	}()
	if err := c.follow(ctx, metav1.ListOptions{LabelSelector: lease.Selector(c.group, narrowTo), ResourceVersion: list.Version}, seen); ctx.Err() == nil {
		return c.failure("watch", "", err)
	}
	c.watches.dialer.CloseAll()
	return nil
}

func (c *Client) follow(ctx context.Context, options metav1.ListOptions, seen func(lease.Event)) error {
	watcher, err := c.watches.Watch(ctx, options)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		stored, ok := event.Object.(*coordinationv1.Lease)
		switch {
		case !ok:
			return apierrors.FromObject(event.Object)
		case event.Type == watch.Deleted:
			seen(lease.Event{Type: lease.Deleted, Records: []lease.Record{lease.RecordOf(stored)}})
		case event.Type != watch.Bookmark:
			seen(lease.Event{Type: lease.Changed, Records: []lease.Record{lease.RecordOf(stored)}})
		}
	}
	return nil
}
