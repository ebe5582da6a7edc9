package sharding

import (
	"errors"
	"fmt"

	"envshard.dev/envshard/lease"
)

// stallAfter is for how many lease durations an instance must have been unable to
// work before it says so. A takeover and a rejoin fit into less.
const stallAfter = 3

// A Stall says why an instance cannot work, although it is meant to. The zero value is none.
type Stall struct {
	// Reason is one word, for the label of a metric.
	Reason string `json:"reason"`
	// Message has the cause and the way out.
	Message string `json:"message"`
}

// Stall returns the stall that has lasted for a few lease durations, if there is one.
func (m *Member) Stall() Stall { return *m.stall.Load() }

// WaitsForOthers reports whether the member lacks a Lease that it may get only once its pod is
// ready. A rolling update frees a quota only then, and a webhook may be the pod's own.
// The same goes for a member that waits for an older version to stop: see [Member.placementClash].
func (m *Member) WaitsForOthers() bool { return m.waitsForOthers.Load() }

// noteStall times what keeps the member from working, and returns a stall that has just begun.
func (m *Member) noteStall(now lease.Instant) (begun error) {
	m.waitsForOthers.Store(m.clash != "" || m.writeError != nil && (lease.WebhookDown(m.writeError) ||
		(lease.OverQuota(m.writeError) && m.hasPeer(now, func(*instance) bool { return true }))))
	stall, lasting := m.obstacle(now), m.Stall()
	switch {
	case stall != Stall{} && m.stalledSince == nil:
		m.stalledSince = new(now)
	case stall == Stall{} && m.stalledSince != nil:
		m.stalledSince = nil
		m.stall.Store(&Stall{})
	case stall.Reason != lasting.Reason && now.AtLeast(*m.stalledSince) >= stallAfter*m.config.LeaseDuration:
		// It goes into every renewal, and a webhook's answer can be of any length.
		m.stall.Store(&Stall{stall.Reason, fmt.Sprintf("%.1000s", stall.Message)})
		return errors.New(stall.Message)
	}
	return nil
}

// obstacle returns what keeps the member from working at this moment.
func (m *Member) obstacle(now lease.Instant) Stall {
	e := m.ownEnvironment()
	_, assigned := e.record.Table.assignmentOf(m.id)
	switch valid := m.hold.Deadline().Left(now) > 0; {
	case m.config.Keeper, m.leave.Load():
		return Stall{}
	case m.suspended.Load():
		return Stall{"ElectionLease", "the leader election Lease cannot be read or renewed: see the instance's log for the error"}
	case m.standBy.Load():
		return Stall{}
	case m.writeError != nil && lease.OverQuota(m.writeError):
		return Stall{"LeaseQuota", m.writeError.Error()}
	case m.writeError != nil && (!valid || !assigned || m.view.moving != Set{}):
		return Stall{"LeaseWriteFailed", m.writeError.Error()}
	case !valid && m.hearing.listError != nil:
		return Stall{"LeaseListFailed", m.hearing.listError.Error()}
	case !valid, m.renewedLate:
		return Stall{"LeaseLapsed", fmt.Sprintf("the API server does not answer in time: a request may take up to %s, which is half of --lease-duration", m.config.LeaseDuration/2)}
	case m.phase == joining && m.standsAside(now):
		return Stall{"StandingAside", fmt.Sprintf("%s, so its peers have its objects: look at its node's network, and at each API server", m.impairment())}
	case e.unreadable != nil:
		return Stall{"UnreadableLease", fmt.Sprintf("cannot read Lease %s: %v", e.lease.Name, e.unreadable)}
	case m.gate.cacheIsBehind(now):
		return Stall{"CacheBehind", "its cache does not show objects that it is to reconcile: look at the watches of each API server, or restart the instance"}
	default:
		return Stall{}
	}
}

// noteBehind needs the gate's lock.
func (g *gate) noteBehind(c *Custody, behind bool, now lease.Instant) {
	if _, noted := g.behindSince[c]; !behind {
		delete(g.behindSince, c)
	} else if !noted {
		g.behindSince[c] = now
	}
}

// cacheIsBehind reports whether an object of the instance's has waited a lease duration for the cache.
func (g *gate) cacheIsBehind(now lease.Instant) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for c, since := range g.behindSince {
		if !g.view.owned.Has(c.partition) {
			delete(g.behindSince, c)
		} else if now.AtLeast(since) >= g.duration {
			return true
		}
	}
	return false
}
