package sim

import (
	"fmt"
	"slices"
	"time"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/sharding"
)

// This file runs the work that has no claim, and judges it by G1 and G4. Under its
// root's pass, a follower's reconcile counts as one of the root's, and so meets every
// check that those do. Once the root is gone it has only other such reconciles to
// keep apart from: docs/guarantees.md allows an overlap at that moment.

// groupKey names no object.
const groupKey = "group"

// unclaimed is a process's right to the partitions in which it may have such work.
type unclaimed struct {
	custodies []partitionCustody
	reviews   queue
	group     queue
	// groupTenure is that of the key's partition at its last reconcile here.
	groupTenure uint32
}

type partitionCustody struct {
	*sharding.Custody
	partition sharding.Partition
}

func (p *process) startUnclaimed() {
	// The gate wakes custodies in no fixed order, so this delay takes nothing from the seed.
	p.unclaimed.reviews = queue{p: p, work: p.reviewUnclaimed, delay: func() time.Duration { return 53 * time.Microsecond }}
	p.unclaimed.group = queue{p: p, work: p.dequeueGroup, delay: p.followerDelay}
	if p.followed && !p.keeper {
		p.unclaimed.group.add(0)
	}
}

func (p *process) followerDelay() time.Duration { return p.between(0, 5*time.Millisecond) }

func (p *process) beginUnclaimed(name string) *sharding.Pass {
	u, partition := &p.unclaimed, p.partitionOf(name)
	for _, c := range u.custodies {
		if c.partition == partition {
			return c.Begin(p.clock())
		}
	}
	u.custodies = append(u.custodies, partitionCustody{p.member.NewCustody(partition, func() { u.reviews.add(0) }), partition})
	u.reviews.add(0)
	return nil
}

func (p *process) reviewUnclaimed() {
	defer p.unclaimed.reviews.done()
	for _, c := range p.unclaimed.custodies {
		if !c.Unclaimed(p.clock()) {
			continue
		}
		if c.partition == p.partitionOf(groupKey) {
			p.unclaimed.group.add(0)
		}
		for _, e := range p.entries {
			if e.Stored() == nil && c.partition == p.partitionOf(p.server.names[e.slot]) {
				e.follower.add(0)
			}
		}
	}
}

func (p *process) dequeueGroup() {
	pass := p.beginUnclaimed(groupKey)
	if pass != nil {
		p.unclaimed.groupTenure = p.view.Tenure(p.partitionOf(groupKey))
	}
	p.runUnclaimed(pass, groupKey, &p.groupLife, &p.unclaimed.group)
}

func (w *world) followerLife(slot int) *life {
	if w.followerLives[slot] == nil {
		w.followerLives[slot] = &life{}
	}
	return w.followerLives[slot]
}

func (e *entry) dequeueFollower() {
	name := e.server.names[e.slot]
	switch effect := e.tell(engine.FollowerRequested{}).(type) {
	case engine.Follow:
		r := &reconcile{Call: engine.Call{Pass: effect.Pass}, p: e.process, copy: e.stored, serial: e.Counts.Reconciles}
		e.logf("%s reconciles the follower of %s", e.name, name)
		e.judgeWidePause(name, true)
		e.judgeClaim(r.copy)
		e.began(r)
		e.Counts.Followed++
		e.account.followed, e.orphanServed = true, false
		e.occupy(r, r.copy.life, &e.follower)
	case engine.RootUncached:
		pass, gone := e.beginUnclaimed(name), false
		if pass == nil {
			e.follower.done()
			return
		}
		e.objectLink.call(func() error {
			gone = e.server.objects[e.slot] == nil
			return nil
		}, func(err error) {
			if err == nil && gone {
				e.orphanServed = true
				e.runUnclaimed(pass, "the follower of "+name, e.followerLife(e.slot), &e.follower)
				return
			}
			if pass.End(e.clock()); err != nil {
				e.follower.add(time.Second)
			}
			e.follower.done()
		})
	default:
		e.follower.done()
	}
}

func (p *process) runUnclaimed(pass *sharding.Pass, what string, l *life, q *queue) {
	if pass == nil {
		q.done()
		return
	}
	r := &reconcile{Call: engine.Call{Pass: pass}, p: p}
	p.logf("%s reconciles %s", p.name, what)
	if what == groupKey { // A follower of a deleted root has had its pass since before a read.
		p.judgeWidePause(what, false)
	}
	switch rival := l.rival(p); {
	case rival == nil || !r.live():
	case p.now < max(p.doomedUntil, rival.p.doomedUntil):
		p.Counts.Overlaps++ // With its Leases destroyed, only a claim could have told of the rival.
	default:
		p.violate("G1", "%s began to reconcile %s while %s still did", p.name, what, rival.p.name)
	}
	p.Counts.Unclaimed++
	l.running = append(l.running, r)
	p.occupy(r, l, q)
}

// occupy lets a reconcile run for a while, and heed no context.
func (p *process) occupy(r *reconcile, l *life, q *queue) {
	work := p.work
	if work == 0 {
		work = p.between(0, [...]time.Duration{200 * time.Millisecond, 3 * time.Second, 12 * time.Second}[p.random.IntN(3)])
	}
	p.later(work, func() {
		l.ended(r)
		if r.Pass.End(p.clock()); p.busy {
			q.add(p.between(100*time.Millisecond, 1500*time.Millisecond))
		}
		q.done()
	})
}

// unfollowed names work without a claim that its owner has not taken up, or returns "".
func (w *world) unfollowed() string {
	if !w.followed {
		return ""
	}
	if owner := w.partitionOwner(groupKey); owner != nil && owner.unclaimed.groupTenure != owner.view.Tenure(owner.partitionOf(groupKey)) {
		return owner.name + " has the partition of the unclaimed key, and has not reconciled it"
	}
	for slot, o := range w.server.objects {
		if o == nil {
			continue
		}
		if owner := w.owner(o); owner != nil && !owner.entries[slot].account.followed {
			return fmt.Sprintf("%s has %s, and has not reconciled its follower", owner.name, o.Name)
		}
	}
	return ""
}

// orphaned names a follower whose root was deleted at rest, and that the default
// environment has not taken up, or returns "". A Partitioned cache does not see the
// deletion of another environment's root, and waits for the follower to change.
func (w *world) orphaned(deleted []*object) string {
	for _, o := range deleted {
		if owner := w.partitionOwner(o.Name); w.followed && owner != nil && !owner.informer.partitioned && !owner.entry(o.slot).orphanServed {
			return fmt.Sprintf("%s is gone, and %s has not reconciled its follower", o.Name, owner.name)
		}
	}
	return ""
}

func (w *world) partitionOwner(name string) *process {
	staff := w.staff(defaultEnvironment)
	if at := slices.IndexFunc(staff, func(p *process) bool { return p.view.Partitions().Has(p.partitionOf(name)) }); at >= 0 {
		return staff[at]
	}
	return nil
}
