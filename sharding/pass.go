package sharding

import (
	"cmp"
	"context"
	"errors"

	"envshard.dev/envshard/lease"
)

// A Pass is the right to write. [Fence] finds it in a request's context.
type Pass struct {
	gate *gate
	// custody is nil for the leader's pass and the instance's.
	custody *Custody
	leader  bool
	// life is cancelled when the pass is revoked. Only a reconcile's pass has it.
	// The pass for the library's own patches is good while the partition has this
	// tenure, and the leader's while the instance leads.
	life   context.Context
	cancel context.CancelCauseFunc
	tenure uint32
}

func newPass(c *Custody) *Pass {
	p := &Pass{gate: c.gate, custody: c}
	p.life, p.cancel = context.WithCancelCause(context.Background())
	return p
}

// Begin starts a reconcile. It returns nil if there must be none now; if one
// is possible later, the custody will say Admit. It does not allocate.
func (c *Custody) Begin(now lease.Instant) *Pass { return c.BeginIn("", now) }

// BeginIn is Begin for a key in some namespace, under the custody of work that has no claim.
func (c *Custody) BeginIn(namespace string, now lease.Instant) *Pass {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	if c.pass == nil || (c.stage != holding && !c.deleted) {
		return nil
	}
	// A pause does not hold up the last calls for a deleted object, which a stop would lose.
	paused := !c.deleted && c.gate.view.Paused(cmp.Or(c.namespace, namespace))
	if paused || c.mustAwaitRenewal(now) || (c.gate.closed(c.partition) && !c.deleted) || !c.gate.trials.begin(c, now) {
		c.turnedAway = true
		return nil
	}
	c.gate.countReconcile(c.partition, +1, now)
	if c.running++; c.running == 1 {
		c.slot = c.gate.note.list(c.key)
	}
	return c.pass
}

// End ends a reconcile that [Custody.Begin] started.
func (p *Pass) End(now lease.Instant) {
	g, c := p.gate, p.custody
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.running--; c.running == 0 {
		g.note.unlist(c.slot)
		if g.trials.end(c); c.wakeWhenIdle {
			c.wakeWhenIdle = false
			c.wake()
		}
	}
	g.trials.survived(c, now)
	if g.countReconcile(c.partition, -1, now); g.closed(c.partition) {
		g.wakeMember()
	}
	c.ended(now)
}

// Errand returns a pass for the library's own patches, good for as long as the
// instance has the partition as it did in view.
func (c *Custody) Errand(view *View) *Pass {
	return &Pass{gate: c.gate, custody: c, tenure: view.tenures[c.partition]}
}

// LeaderPass returns a pass that is good whenever the instance leads.
func (m *Member) LeaderPass() *Pass { return &Pass{gate: m.gate, leader: true} }

type passKey struct{}

// Bind returns a context with the values of ctx, under which [Fence] checks
// every write against the pass. A reconcile's ends when the pass is revoked,
// and not when ctx does or the reconcile returns.
func (p *Pass) Bind(ctx context.Context) context.Context {
	if p.life == nil {
		return context.WithValue(ctx, passKey{}, p)
	}
	return &passContext{Context: p.life, pass: p, values: ctx}
}

type passContext struct {
	context.Context
	pass   *Pass
	values context.Context
}

func (c *passContext) Value(key any) any {
	if key == (passKey{}) {
		return c.pass
	}
	// The pass answers first, for the key by which context.Cause finds it.
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.values.Value(key)
}

// Err returns why the pass was revoked, or nil.
func (p *Pass) Err() error {
	if p.life == nil {
		return nil
	}
	return context.Cause(p.life)
}

// BeginWrite lets one write through, or says why not. If the answer depends on
// a renewal under way, it returns a channel instead: ask again once it closes.
func (p *Pass) BeginWrite(now lease.Instant) (later <-chan struct{}, err error) {
	p.gate.mu.Lock()
	defer p.gate.mu.Unlock()
	if later, err = p.check(now); later == nil && err == nil && p.custody != nil {
		p.custody.writing++
		p.gate.countWrite(p.custody.partition, +1)
		p.gate.markBusy(p.custody)
	}
	return later, err
}

// mayWrite answers as BeginWrite does, and begins nothing.
func (p *Pass) mayWrite(now lease.Instant) (later <-chan struct{}, err error) {
	p.gate.mu.Lock()
	defer p.gate.mu.Unlock()
	return p.check(now)
}

// mayFinish is mayWrite for a write that BeginWrite has let through. A drain waits
// for such a write, so it is stopped only if the object may have a new owner. To
// stop it can cost the connection, and leave other writes with an unknown outcome.
func (p *Pass) mayFinish(now lease.Instant) (later <-chan struct{}, err error) {
	g, c := p.gate, p.custody
	g.mu.Lock()
	defer g.mu.Unlock()
	if c != nil && c.stage != evicted && g.view.retained.Has(c.partition) && g.check(now) == nil {
		return nil, nil
	}
	return p.check(now)
}

func (p *Pass) check(now lease.Instant) (later <-chan struct{}, err error) {
	g, c := p.gate, p.custody
	switch err = g.check(now); {
	case p.Err() != nil:
		return nil, p.Err()
	case errors.Is(err, errUndecided):
		return g.nextUpdate(), nil
	case err != nil:
		return nil, err
	case p.leader && !g.view.leader:
		return nil, errNotLeader
	case c != nil && p.life == nil && (p.tenure == 0 || p.tenure != g.view.tenures[c.partition]):
		return nil, errLost
	}
	return nil, nil
}

// EndWrite ends a write that was let through. One whose outcome is unknown may
// still commit, so the object does not move for another lease duration.
func (p *Pass) EndWrite(unknownOutcome bool, now lease.Instant) {
	c := p.custody
	p.gate.mu.Lock()
	defer p.gate.mu.Unlock()
	if c == nil {
		if unknownOutcome && !p.leader {
			p.gate.doubtAll(now)
		}
		return
	}
	if c.writing--; unknownOutcome {
		c.doubt(now)
	}
	p.gate.countWrite(c.partition, -1)
	c.ended(now)
}
