package cluster

import (
	"cmp"
	"context"
	"sync"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// DefaultLeaseDuration stands in where no Lease states one.
const DefaultLeaseDuration = 10 * time.Second

// An Observer watches one operator's Leases. Like an instance it judges them
// by whether they change, on its own clock, and never by their timestamps.
type Observer struct {
	operator   Operator
	client     *leaseclient.Client
	clock      lease.Clock
	term       Reporter
	serverTime func() time.Time
	// ended returns why the watch has stopped for good, or nil.
	ended func() error
	// doubted has the versions of the Leases whose death a list has checked.
	doubted map[string]string

	mu     sync.Mutex
	roster *roster.Roster
	// first has the versions in the roster's first list. A Lease that still
	// has that version has not been seen to renew.
	first   map[string]string
	records map[string]lease.Record
	lists   int
	// failure is why the watch is down. Silence proves nothing meanwhile.
	failure error
}

// Observe lists an operator's Leases, and watches them until ctx ends.
func (c *Connection) Observe(ctx context.Context, operator Operator) (*Observer, error) {
	client, err := c.LeaseClient(operator, min(c.timeout, 2*DefaultLeaseDuration))
	if err != nil {
		return nil, err
	}
	o := &Observer{operator: operator, client: client, clock: lease.SystemClock(), term: c.term, serverTime: c.ServerTime, doubted: map[string]string{}}
	o.ended = func() error { return context.Cause(ctx) }
	go func() {
		defer client.Close()
		client.Watch(ctx, o.seen, o.failed)
	}()
	return o, o.awaitList(ctx, 1)
}

func (o *Observer) seen(event lease.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if event.Type == lease.Listed {
		if o.roster == nil || o.failure != nil {
			// After an outage every holder gets a full duration again.
			o.roster = roster.New(o.operator.Name, o.operator.LeaseNamespace, DefaultLeaseDuration)
			o.first = map[string]string{}
			for _, record := range event.Records {
				o.first[record.Name] = record.Version
			}
		}
		o.records, o.failure = map[string]lease.Record{}, nil
		o.lists++
	}
	for _, record := range event.Records {
		if o.records[record.Name] = record; event.Type == lease.Deleted {
			delete(o.records, record.Name)
		}
	}
	o.roster.Observe(event, o.clock())
}

func (o *Observer) failed(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.failure = err
}

func (o *Observer) awaitList(ctx context.Context, number int) error {
	return Poll(ctx, func() (bool, error) {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.lists >= number {
			return true, o.failure
		}
		return false, cmp.Or(o.failure, o.ended())
	})
}

// Refresh returns once the observer knows all that happened before the call.
func (o *Observer) Refresh(ctx context.Context) error {
	o.mu.Lock()
	next := o.lists + 1
	o.mu.Unlock()
	o.client.Relist("")
	return o.awaitList(ctx, next)
}

// Confirm returns a snapshot in which nobody is dead for our own deafness: a
// watch that has silently stalled makes everybody look so. It is for one
// goroutine at a time.
func (o *Observer) Confirm(ctx context.Context) (*Snapshot, error) {
	snapshot, err := o.Snapshot()
	if err != nil {
		return nil, err
	}
	doubt := false
	for environment, instance := range snapshot.Instances() {
		if record := snapshot.record(environment, instance); instance.State == liveness.Dead && o.doubted[record.Name] != record.Version {
			o.doubted[record.Name], doubt = record.Version, true
		}
	}
	if !doubt {
		return snapshot, nil
	}
	if err := o.Refresh(ctx); err != nil {
		return nil, err
	}
	return o.Snapshot()
}

// Settle watches, and shows that it does, until each instance has renewed its
// Lease or let its duration pass, or until the caller has seen enough.
func (o *Observer) Settle(ctx context.Context, enough func(*Snapshot) bool) (*Snapshot, error) {
	defer o.term.EndProgress()
	var snapshot *Snapshot
	err := Poll(ctx, func() (_ bool, err error) {
		if snapshot, err = o.Confirm(ctx); err != nil || enough(snapshot) {
			return true, err
		}
		unconfirmed, left := 0, time.Duration(0)
		for environment, instance := range snapshot.Instances() {
			if snapshot.Liveness(environment, instance) == Unconfirmed {
				unconfirmed, left = unconfirmed+1, max(left, instance.Duration-instance.Silence)
			}
		}
		if unconfirmed > 0 {
			o.term.Progressf("Waiting for %s of %s to renew or run out (%s at most)",
				terminal.Count(unconfirmed, "Lease"), o.operator.Name, terminal.Duration((left + time.Second - 1).Truncate(time.Second)))
		}
		return unconfirmed == 0, nil
	})
	return snapshot, err
}
