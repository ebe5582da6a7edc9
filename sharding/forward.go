package sharding

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"envshard.dev/envshard/lease"
)

// Instances talk to each other only through their Leases, which all of them watch. So a request
// that one instance alone knows of, such as a channel's, goes to its owner in a renewal.

const (
	// maxBatch is how many bytes of requests one renewal carries, and maxRequest how many one request may have.
	maxBatch   = 32 << 10
	maxRequest = 2 << 10
	// maxFinishing is far more than any controller has workers.
	maxFinishing = 256
)

// A Request asks a controller to reconcile a key.
type Request struct {
	Controller string `json:"controller"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name,omitempty"`
	// FreedFor, unless it is empty, says that the key is a follower which has changed hands, and
	// that its last owner has finished with it. It names the root that the follower has now.
	FreedFor string `json:"freedFor,omitempty"`
}

func (r Request) size() int {
	return 48 + len(r.Controller) + len(r.Namespace) + len(r.Name) + len(r.FreedFor)
}

func (r Request) compare(other Request) int {
	return cmp.Or(cmp.Compare(r.Controller, other.Controller), cmp.Compare(r.Namespace, other.Namespace), cmp.Compare(r.Name, other.Name), cmp.Compare(r.FreedFor, other.FreedFor))
}

// notices are the part of an instance's record that speaks to its peers' controllers.
type notices struct {
	// Batch numbers the lists of Requests, so that a peer can tell when it has missed one.
	Batch    uint64    `json:"batch,omitempty"`
	Requests []Request `json:"requests,omitempty"`
	// Finishing are the followers that it still reconciles, although they have changed hands.
	Finishing []Request `json:"finishing,omitempty"`
}

// A mailbox has the notices that a member sends and hears.
type mailbox struct {
	// sent is what the next renewal says. Only the member's steps use it and sentAt.
	sent   notices
	sentAt lease.Instant

	mu      sync.Mutex
	waiting map[Request]struct{}
	// finishing is the instance's own, and finishingElsewhere that of the peers that may be at work.
	finishing          map[Request]struct{}
	finishingElsewhere []Request
}

// Forward sends a request to every other instance, in [Output.Requests].
func (m *Member) Forward(request Request) error {
	if request.size() > maxRequest {
		return fmt.Errorf("the key %s is too long to be sent to its owner: keep keys under 1,000 bytes", quote(request.Namespace+"/"+request.Name))
	}
	m.mail.mu.Lock()
	defer m.mail.mu.Unlock()
	if m.mail.waiting[request] = struct{}{}; len(m.mail.waiting) == 1 {
		m.gate.wakeMember()
	}
	return nil
}

// SetFinishing says whether a follower that has changed hands is still being reconciled here.
func (m *Member) SetFinishing(request Request, finishing bool) {
	m.mail.mu.Lock()
	defer m.mail.mu.Unlock()
	if delete(m.mail.finishing, request); finishing && len(m.mail.finishing) < maxFinishing && request.size() <= maxRequest {
		m.mail.finishing[request] = struct{}{}
	}
	m.gate.wakeMember()
}

// FinishingElsewhere reports whether another instance says so of a follower.
func (m *Member) FinishingElsewhere(request Request) bool {
	m.mail.mu.Lock()
	defer m.mail.mu.Unlock()
	return slices.Contains(m.mail.finishingElsewhere, request)
}

// nextNotices returns what a renewal is to say. A batch stays until it has come back on the
// watch, and a while longer for a peer that lists the Leases again.
func (m *Member) nextNotices(now lease.Instant) notices {
	box, own := &m.mail, m.ownInstance()
	box.mu.Lock()
	defer box.mu.Unlock()
	box.sent.Finishing = nil
	if len(box.finishing) > 0 {
		box.sent.Finishing = slices.SortedFunc(maps.Keys(box.finishing), Request.compare)
	}
	switch age := now.AtLeast(box.sentAt); {
	case own == nil || own.record.Batch != box.sent.Batch:
	case len(box.waiting) > 0 && !m.roster.hasOthers(m.id, now):
		clear(box.waiting)
	case len(box.waiting) > 0 && (box.sent.Requests == nil || age >= m.tick()):
		box.sent.Batch, box.sent.Requests, box.sentAt = box.sent.Batch+1, nil, now
		room := maxBatch
		for request := range box.waiting {
			if room -= request.size(); room < 0 {
				break
			}
			box.sent.Requests = append(box.sent.Requests, request)
			delete(box.waiting, request)
		}
		slices.SortFunc(box.sent.Requests, Request.compare)
	case age >= m.config.LeaseDuration/2:
		box.sent.Requests = nil
	}
	return box.sent
}

func (n notices) isNews(stored notices) bool {
	return n.Batch != stored.Batch || !slices.Equal(n.Finishing, stored.Finishing)
}

func (box *mailbox) hasWaiting() bool {
	box.mu.Lock()
	defer box.mu.Unlock()
	return len(box.waiting) > 0
}

func (r *Roster) hasOthers(id string, now lease.Instant) bool {
	return slices.ContainsFunc(r.environments, func(e *environment) bool {
		return slices.ContainsFunc(e.instances, func(i *instance) bool { return i.id != id && i.record.Role != Keeping && i.State(now) != lease.Free })
	})
}

// readNotices puts the requests that peers have sent since the last step into out.
func (m *Member) readNotices(out *Output, now lease.Instant) {
	var finishing []Request
	for _, e := range m.roster.environments {
		for _, i := range e.instances {
			if i.id == m.id || i.record.Format == 0 {
				continue
			}
			if len(i.record.Finishing) > 0 && i.State(now) != lease.Free && i.State(now) != lease.Dead {
				finishing = append(finishing, i.record.Finishing...)
			}
			if batch := i.record.Batch; i.nextBatch <= batch {
				out.Requests = append(out.Requests, i.record.Requests...)
				out.MissedRequests = out.MissedRequests || (i.nextBatch > 0 && (i.nextBatch < batch || i.record.Requests == nil))
				i.nextBatch = batch + 1
			}
		}
	}
	m.mail.mu.Lock()
	defer m.mail.mu.Unlock()
	m.mail.finishingElsewhere = finishing
}
