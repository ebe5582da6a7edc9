package member

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// Instances talk to each other only through their Leases, which all of them watch. So a request
// that one instance alone knows of, such as a channel's, goes to its owner in a renewal.

const (
	// maxBatch is how many bytes of requests one renewal carries, and maxRequest how many one request may have.
	maxBatch   = 32 << 10
	maxRequest = 2 << 10
	// maxEarlier is how many bytes of earlier batches it repeats.
	maxEarlier = 8 << 10
	// maxFinishing is far more than any controller has workers.
	maxFinishing = 256
)

// A Mailbox has the notices that a member sends and hears. Its exported methods are safe from any goroutine.
type Mailbox struct {
	*self
	// sent is what the next renewal says. Only the member's steps use these fields.
	sent   format.Notices
	sentAt lease.Instant
	// earlierAt has the time at which each of sent.Earlier was first sent.
	earlierAt []lease.Instant
	// leader is the last one that the default environment was seen to have.
	leader string

	mu      sync.Mutex
	waiting map[format.Request]struct{}
	// finishing is the instance's own, and finishingElsewhere that of the peers that may be at work.
	finishing          map[format.Request]struct{}
	finishingElsewhere []format.Request
}

func newMailbox(s *self) *Mailbox {
	return &Mailbox{self: s, waiting: map[format.Request]struct{}{}, finishing: map[format.Request]struct{}{}}
}

func sizeOf(r format.Request) int {
	return 48 + len(r.Controller) + len(r.Namespace) + len(r.Name) + len(r.FreedFor)
}

// Forward sends a request to every other instance, in [Output.Requests].
func (b *Mailbox) Forward(request format.Request) error {
	if sizeOf(request) > maxRequest {
		return fmt.Errorf("the key %s is too long to be sent to its owner: keep keys under 1,000 bytes", format.Quote(request.Namespace+"/"+request.Name))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting[request] = struct{}{}; len(b.waiting) == 1 {
		b.wake()
	}
	return nil
}

// SetFinishing says whether a follower that has changed hands is still being reconciled here.
func (b *Mailbox) SetFinishing(request format.Request, finishing bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if delete(b.finishing, request); finishing && len(b.finishing) < maxFinishing && sizeOf(request) <= maxRequest {
		b.finishing[request] = struct{}{}
	}
	b.wake()
}

// FinishingElsewhere reports whether another instance says so of a follower.
func (b *Mailbox) FinishingElsewhere(request format.Request) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Contains(b.finishingElsewhere, request)
}

// next returns what a renewal is to say. A batch stays until it has come back on the
// watch, and a while longer for a peer that lists the Leases again.
func (b *Mailbox) next(now lease.Instant) format.Notices {
	own := b.ownInstance()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sent.Finishing = nil
	if len(b.finishing) > 0 {
		b.sent.Finishing = slices.SortedFunc(maps.Keys(b.finishing), format.Request.Compare)
	}
	switch age := now.AtLeast(b.sentAt); {
	case own == nil || own.Data.Batch != b.sent.Batch:
	case len(b.waiting) > 0 && !b.hasOthers(now):
		clear(b.waiting)
	case len(b.waiting) > 0 && (b.sent.Requests == nil || age >= b.tick()):
		b.keepEarlier(now)
		b.sent.Batch, b.sent.Requests, b.sentAt = b.sent.Batch+1, nil, now
		room := maxBatch
		for request := range b.waiting {
			if room -= sizeOf(request); room < 0 {
				break
			}
			b.sent.Requests = append(b.sent.Requests, request)
			delete(b.waiting, request)
		}
		slices.SortFunc(b.sent.Requests, format.Request.Compare)
	case age >= b.config.LeaseDuration/2:
		b.sent.Requests, b.sent.Earlier, b.earlierAt = nil, nil, nil
	}
	return b.sent
}

// keepEarlier moves the batch that is about to be replaced in front of the earlier ones, and drops the oldest.
func (b *Mailbox) keepEarlier(now lease.Instant) {
	earlier := slices.Concat(b.sent.Requests, b.sent.Earlier)
	at := slices.Concat(slices.Repeat([]lease.Instant{b.sentAt}, len(b.sent.Requests)), b.earlierAt)
	kept, room := 0, maxEarlier
	for kept < len(earlier) && now.AtLeast(at[kept]) < b.config.LeaseDuration/2 && sizeOf(earlier[kept]) <= room {
		kept, room = kept+1, room-sizeOf(earlier[kept])
	}
	b.sent.Earlier, b.earlierAt = earlier[:kept], at[:kept]
}

func (b *Mailbox) hasWaiting() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting) > 0
}

func (b *Mailbox) hasOthers(now lease.Instant) bool {
	return slices.ContainsFunc(b.roster.All(), func(e *roster.EnvironmentLease) bool {
		return slices.ContainsFunc(e.Instances, func(i *roster.InstanceLease) bool {
			return i.ID != b.id && i.Data.Role != format.Keeping && i.State(now) != liveness.Free
		})
	})
}

// read puts the requests that peers have sent since the last step into out.
func (b *Mailbox) read(out *Output, defaultEnvironment string, now lease.Instant) {
	// A leader that ends loses the events that it has yet to forward. Under leader election
	// its successor makes up for that by reconciling everything.
	if e := b.roster.Environment(defaultEnvironment); e != nil && e.Lease.Holder != "" {
		out.MissedRequests, b.leader = b.leader != "" && b.leader != e.Lease.Holder, e.Lease.Holder
	}
	var finishing []format.Request
	for _, e := range b.roster.All() {
		for _, i := range e.Instances {
			if i.ID == b.id || i.Data.Format == 0 {
				continue
			}
			if len(i.Data.Finishing) > 0 && i.State(now) != liveness.Free && i.State(now) != liveness.Dead {
				finishing = append(finishing, i.Data.Finishing...)
			}
			if batch := i.Data.Batch; i.NextBatch <= batch {
				if out.Requests = append(out.Requests, i.Data.Requests...); i.NextBatch < batch {
					out.Requests = append(out.Requests, i.Data.Earlier...)
				}
				out.MissedRequests = out.MissedRequests || (i.NextBatch > 0 && (i.NextBatch < batch || i.Data.Requests == nil))
				i.NextBatch = batch + 1
			}
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.finishingElsewhere = finishing
}
