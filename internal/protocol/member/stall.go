package member

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// stallAfter is for how many lease durations an instance must have been unable to
// work before it says so. A takeover and a rejoin fit into less.
const stallAfter = 3

// A stallReporter finds out why a member that is meant to work does not.
type stallReporter struct {
	*self
	outbox   *outbox
	views    *decision.Builder
	observer *observer
	joiner   *joiner

	lag cacheLag
	// stalledSince is nil while nothing keeps the member from working.
	stalledSince *lease.Instant
	// lasting and waitsForOthers are written by each step, for other goroutines.
	lasting        atomic.Pointer[format.Stall]
	waitsForOthers atomic.Bool
}

func newStallReporter(s *self, out *outbox, views *decision.Builder, o *observer, j *joiner) *stallReporter {
	r := &stallReporter{self: s, outbox: out, views: views, observer: o, joiner: j, lag: cacheLag{since: map[*fence.Access]lease.Instant{}}}
	r.lasting.Store(&format.Stall{})
	return r
}

// update times what keeps the member from working, and returns a stall that has just begun.
func (r *stallReporter) update(now lease.Instant) (begun error) {
	r.waitsForOthers.Store(r.joiner.clash != "" || r.outbox.failure != nil && (leaseclient.WebhookDown(r.outbox.failure) ||
		(leaseclient.OverQuota(r.outbox.failure) && r.hasPeer(now, func(*roster.InstanceLease) bool { return true }))))
	stall, lasting := r.obstacle(now), *r.lasting.Load()
	switch {
	case stall != format.Stall{} && r.stalledSince == nil:
		r.stalledSince = new(now)
	case stall == format.Stall{} && r.stalledSince != nil:
		r.stalledSince = nil
		r.lasting.Store(&format.Stall{})
	case stall.Reason != lasting.Reason && now.AtLeast(*r.stalledSince) >= stallAfter*r.config.LeaseDuration:
		// It goes into every renewal, and a webhook's answer can be of any length.
		r.lasting.Store(&format.Stall{Reason: stall.Reason, Message: fmt.Sprintf("%.1000s", stall.Message)})
		return errors.New(stall.Message)
	}
	return nil
}

// obstacle returns what keeps the member from working at this moment.
func (r *stallReporter) obstacle(now lease.Instant) format.Stall {
	e := r.environment
	_, assigned := e.Data.Table.AssignmentOf(r.id)
	switch valid := r.valid(now); {
	case r.config.Keeper, r.leave.Load():
		return format.Stall{}
	case r.suspended.Load():
		return format.Stall{Reason: "ElectionLease", Message: "the leader election Lease cannot be read or renewed: see the instance's log for the error"}
	case r.standBy.Load():
		return format.Stall{}
	case r.outbox.overQuota():
		return format.Stall{Reason: "LeaseQuota", Message: r.outbox.failure.Error()}
	case r.outbox.failure != nil && (!valid || !assigned || r.views.Last().Moving() != format.Set{}):
		return format.Stall{Reason: "LeaseWriteFailed", Message: r.outbox.failure.Error()}
	case !valid && r.observer.listError != nil:
		return format.Stall{Reason: "LeaseListFailed", Message: r.observer.listError.Error()}
	case !valid, r.observer.renewedLate:
		return format.Stall{Reason: "LeaseLapsed", Message: fmt.Sprintf("the API server does not answer in time: a request may take up to %s, which is half of --lease-duration", r.config.LeaseDuration/2)}
	case r.phase == joining && r.observer.standsAside(now):
		return format.Stall{Reason: "StandingAside", Message: fmt.Sprintf("%s, so its peers have its objects: look at its node's network, and at each API server", r.observer.impairment())}
	case e.Unreadable != nil:
		return format.Stall{Reason: "UnreadableLease", Message: fmt.Sprintf("cannot read Lease %s: %v", e.Lease.Name, e.Unreadable)}
	case r.lag.exceeds(r.config.LeaseDuration, r.views.Last().Partitions(), now):
		return format.Stall{Reason: "CacheBehind", Message: "its cache does not show objects that it is to reconcile: look at the watches of each API server, or restart the instance"}
	default:
		return format.Stall{}
	}
}

// cacheLag has the objects that wait for the cache to show them, by their accesses.
type cacheLag struct {
	mu    sync.Mutex
	since map[*fence.Access]lease.Instant
}

func (c *cacheLag) note(access *fence.Access, behind bool, now lease.Instant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, noted := c.since[access]; !behind {
		delete(c.since, access)
	} else if !noted {
		c.since[access] = now
	}
}

// exceeds reports whether an object in one of the owned partitions has waited for so long.
func (c *cacheLag) exceeds(limit time.Duration, owned format.Set, now lease.Instant) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for access, since := range c.since {
		if !owned.Has(access.Partition()) {
			delete(c.since, access)
		} else if now.AtLeast(since) >= limit {
			return true
		}
	}
	return false
}
