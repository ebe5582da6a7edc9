package cluster

import (
	"context"
	"sync"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
)

// DefaultLeaseDuration stands in where no Lease states one.
const DefaultLeaseDuration = 10 * time.Second

// An Observer watches one operator's Leases. Like an instance it judges them
// by whether they change, on its own clock, and never by their timestamps.
type Observer struct {
	operator Operator
	client   *lease.Client
	clock    lease.Clock
	term     *terminal.Terminal

	mu     sync.Mutex
	roster *sharding.Roster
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
	o := &Observer{operator: operator, client: client, clock: lease.SystemClock(), term: c.term}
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
			o.roster = sharding.NewRoster(o.operator.Name, o.operator.LeaseNamespace, DefaultLeaseDuration)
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
		return o.lists >= number, o.failure
	})
}

// Refresh returns once the observer knows all that happened before the call.
func (o *Observer) Refresh(ctx context.Context) error {
	o.mu.Lock()
	next := o.lists + 1
	o.mu.Unlock()
	o.client.Relist()
	return o.awaitList(ctx, next)
}

// Settle watches, and shows that it does, until each instance has renewed its
// Lease or let its duration pass. If enough is not nil it can end the wait sooner.
func (o *Observer) Settle(ctx context.Context, enough func(*Snapshot) bool) (*Snapshot, error) {
	defer o.term.EndProgress()
	var snapshot *Snapshot
	refreshed := false
	err := Poll(ctx, func() (_ bool, err error) {
		if snapshot, err = o.Snapshot(); err != nil || (enough != nil && enough(snapshot)) {
			return true, err
		}
		unconfirmed, dead, left := 0, false, time.Duration(0)
		for environment, instance := range snapshot.Instances() {
			switch snapshot.Liveness(environment, instance) {
			case Unconfirmed:
				unconfirmed, left = unconfirmed+1, max(left, instance.Duration-instance.Silence)
			case Dead:
				dead = true
			}
		}
		if unconfirmed > 0 {
			o.term.Progressf("Waiting for %s of %s to renew or run out (%s at most)",
				terminal.Count(unconfirmed, "Lease"), o.operator.Name, left.Truncate(time.Second)+time.Second)
			return false, nil
		}
		if dead && !refreshed {
			// A watch that has silently stalled makes everybody look dead.
			refreshed = true
			return false, o.Refresh(ctx)
		}
		return true, nil
	})
	return snapshot, err
}
