package fence

import (
	"cmp"
	"context"
	"errors"
	"time"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/lease"
)

// A WritePermit is the right to write. [Transport] finds it in a request's context.
type WritePermit struct {
	fence *State
	// access is nil for the leader's permit and the instance's.
	access *Access
	// life is cancelled when the permit is revoked. Only a reconcile's permit has it.
	// The permit for the library's own patches is good while the partition has this
	// epoch, and the leader's while the instance leads.
	life   context.Context
	cancel context.CancelCauseFunc
	epoch  uint32
	leader bool
	// issuedAt is set only for work that has no claim.
	issuedAt lease.Instant
}

// Age returns for how long a permit for work that has no claim has been good.
func (p *WritePermit) Age(now lease.Instant) time.Duration { return now.AtLeast(p.issuedAt) }

func newPermit(a *Access) *WritePermit {
	p := &WritePermit{fence: a.fence, access: a}
	p.life, p.cancel = context.WithCancelCause(context.Background())
	return p
}

// Begin starts a reconcile. It returns nil if there must be none now; if one
// is possible later, [Locked.Admit] will say so. It does not allocate.
func (a *Access) Begin(now lease.Instant) *WritePermit { return a.BeginIn("", now) }

// BeginIn is Begin for a key in some namespace, under the access of work that has no claim.
func (a *Access) BeginIn(namespace string, now lease.Instant) *WritePermit {
	a.fence.mu.Lock()
	defer a.fence.mu.Unlock()
	if a.permit == nil || (a.phase != Open && !a.deleted) {
		return nil
	}
	// A pause does not hold up the last calls for a deleted object, which a stop would lose.
	paused := !a.deleted && a.fence.view.Paused(cmp.Or(a.namespace, namespace))
	if paused || a.mustAwaitRenewal(now) || (a.fence.isQuiet(a.partition) && !a.deleted) || !a.fence.suspects.Begin(&a.subject, a.deleted, now) {
		a.turnedAway = true
		return nil
	}
	a.fence.countReconcile(a.partition, +1, now)
	if a.running++; a.running == 1 {
		a.slot = a.fence.note.List(a.subject.Key)
	}
	return a.permit
}

// End ends a reconcile that [Access.Begin] started.
func (p *WritePermit) End(now lease.Instant) {
	s, a := p.fence, p.access
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.running--; a.running == 0 {
		s.note.Unlist(a.slot)
		if s.suspects.End(&a.subject); a.wakeWhenIdle {
			a.wakeWhenIdle = false
			a.wake()
		}
	}
	s.suspects.Survived(&a.subject, now)
	if s.countReconcile(a.partition, -1, now); s.isQuiet(a.partition) {
		s.wakeMember()
	}
	a.ended(now)
}

// PatchPermit returns a permit for the library's own patches, good for as long as the
// instance has the partition as it did in view.
func (a *Access) PatchPermit(view *decision.View) *WritePermit {
	return &WritePermit{fence: a.fence, access: a, epoch: view.Epoch(a.partition)}
}

// LeaderPermit returns a permit that is good whenever the instance leads.
func (s *State) LeaderPermit() *WritePermit { return &WritePermit{fence: s, leader: true} }

type permitKey struct{}

// Bind returns a context with the values of ctx, under which [Transport] checks
// every write against the permit. A reconcile's ends when the permit is revoked,
// and not when ctx does or the reconcile returns.
func (p *WritePermit) Bind(ctx context.Context) context.Context {
	if p.life == nil {
		return context.WithValue(ctx, permitKey{}, p)
	}
	return &permitContext{Context: p.life, permit: p, values: ctx}
}

type permitContext struct {
	context.Context
	permit *WritePermit
	values context.Context
}

func (a *permitContext) Value(key any) any {
	if key == (permitKey{}) {
		return a.permit
	}
	// The permit answers first, for the key by which context.Cause finds it.
	if value := a.Context.Value(key); value != nil {
		return value
	}
	return a.values.Value(key)
}

// Err returns why the permit was revoked, or nil.
func (p *WritePermit) Err() error {
	if p.life == nil {
		return nil
	}
	return context.Cause(p.life)
}

// BeginWrite lets one write through, or says why not. If the answer depends on
// a renewal under way, it returns a channel instead: ask again once it closes.
func (p *WritePermit) BeginWrite(now lease.Instant) (later <-chan struct{}, err error) {
	p.fence.mu.Lock()
	defer p.fence.mu.Unlock()
	switch later, err = p.check(now); {
	case later != nil || err != nil:
	case p.access == nil:
		p.fence.countLeaderWork(+1)
	default:
		p.access.writing++
		p.fence.countWrite(p.access.partition, +1)
		p.fence.markBusy(p.access)
	}
	return later, err
}

// mayWrite answers as BeginWrite does, and begins nothing.
func (p *WritePermit) mayWrite(now lease.Instant) (later <-chan struct{}, err error) {
	p.fence.mu.Lock()
	defer p.fence.mu.Unlock()
	return p.check(now)
}

// mayFinish is mayWrite for a write that BeginWrite has let through. A drain waits
// for such a write, so it is stopped only if the object may have a new owner. To
// stop it can cost the connection, and leave other writes with an unknown outcome.
func (p *WritePermit) mayFinish(now lease.Instant) (later <-chan struct{}, err error) {
	s, a := p.fence, p.access
	s.mu.Lock()
	defer s.mu.Unlock()
	if a != nil && a.phase != Evicted && s.view.Retained().Has(a.partition) && s.check(now) == nil {
		return nil, nil
	}
	return p.check(now)
}

// check is the rule for who may write now. It needs the lock.
func (p *WritePermit) check(now lease.Instant) (later <-chan struct{}, err error) {
	s, a := p.fence, p.access
	switch err = s.check(now); {
	case p.Err() != nil:
		return nil, p.Err()
	case errors.Is(err, errUndecided):
		return s.nextUpdate(), nil
	case err != nil:
		return nil, err
	case p.leader && !s.view.Leader():
		return nil, errNotLeader
	case a != nil && p.life == nil && (p.epoch == 0 || p.epoch != s.view.Epoch(a.partition)):
		return nil, ErrLost
	}
	return nil, nil
}

// EndWrite ends a write that was let through. One whose outcome is unknown may
// still commit, so the object does not move for another lease duration.
func (p *WritePermit) EndWrite(unknownOutcome bool, now lease.Instant) {
	a := p.access
	p.fence.mu.Lock()
	defer p.fence.mu.Unlock()
	if a == nil {
		if unknownOutcome {
			p.fence.unknownLeaderWrite = new(now)
		}
		if unknownOutcome && !p.leader {
			p.fence.noteUnknownWriteAnywhere(now)
		}
		p.fence.countLeaderWork(-1)
		return
	}
	if a.writing--; unknownOutcome {
		a.noteUnknownWrite(now)
	}
	p.fence.countWrite(a.partition, -1)
	a.ended(now)
}
