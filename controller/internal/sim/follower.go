package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
)

// This file runs the work that has no claim through [engine.Followers], and judges it by G1 and G4.
// Under its root's permit, a follower's reconcile also counts as one of the root's, and so meets every
// check that those do.

// groupKey names no object.
const groupKey = "group"

// A follower is the truth about one key without a claim. Each name has one, and there is the [groupKey].
type follower struct {
	life
	key engine.Key
	// root is the name that it follows, or "".
	root    string
	deleted bool
	// changedAt is when it last got another root, or its root came or went.
	changedAt time.Duration
	// deletions counts the reconciles that found it gone. faults is the world's count at its deletion, or -1 if one was under way.
	deletions, faults int
}

// A followerCopy is what one process has of a follower.
type followerCopy struct {
	*follower
	p        *process
	requests queue
	// cached and storedRoot are what the store shows, and known says that it ever did. heardAt is when the last event reaches it.
	cached, known bool
	storedRoot    string
	heardAt       time.Duration
	// permit and servedRoot are those of its last reconcile here.
	permit     *fence.WritePermit
	servedRoot string
}

// unclaimed is a process's controller of followers.
type unclaimed struct {
	keys     *engine.Followers
	copies   []*followerCopy
	accesses []partitionAccess
	reviews  queue
	// onLeader says that its version runs the group key on the leader alone.
	onLeader bool
}

type partitionAccess struct {
	*fence.Access
	partition format.Partition
}

func (p *process) startUnclaimed() {
	// The fence wakes accesses in no fixed order, so this delay takes nothing from the seed.
	p.unclaimed.reviews = queue{p: p, work: p.reviewUnclaimed, delay: func() time.Duration { return 53 * time.Microsecond }}
	p.unclaimed.keys, p.unclaimed.onLeader = engine.NewFollowers(p.duration, p.informer.partitioned), p.groupOnLeader
	if !p.followed || p.keeper {
		return
	}
	group := format.Controller{Name: groupKey, Placement: format.ByPartition}
	if p.unclaimed.onLeader {
		group.Placement = format.OnLeader
	}
	p.member.Describe(nil, []format.Controller{group})
	p.followerOf(groupKey)
	for _, f := range p.followers {
		p.hearFollower(f)
	}
}

// followerOf returns the follower that is named after an object, and makes it if need be.
func (w *world) followerOf(name string) *follower {
	if at := slices.IndexFunc(w.followers, func(f *follower) bool { return f.key.Name == name }); at >= 0 {
		return w.followers[at]
	}
	f := &follower{key: engine.Key{Name: name}}
	if name != groupKey {
		f.root = name
	}
	w.followers = append(w.followers, f)
	w.publishFollower(f)
	return f
}

// changeFollower does to a follower what people and other programs do.
//
//	reroot X [Y]        the follower of X follows Y, or nothing
//	delete-follower X
func (w *world) changeFollower(c Command) {
	if !w.followed || w.followerOf(c.arg(1)).deleted {
		return
	}
	f := w.followerOf(c.arg(1))
	if f.deleted = c[0] == "delete-follower"; !f.deleted {
		f.root, f.changedAt = c.arg(2), w.now
	} else if f.faults = w.Counts.Faults; w.faultsEnd > w.now-leaseDuration {
		f.faults = -1
	}
	w.publishFollower(f)
}

// rootCameOrWent is called when an object is made, or is gone.
func (w *world) rootCameOrWent(name string) {
	if w.followed {
		w.followerOf(name)
	}
	for _, f := range w.followers {
		if f.root == name {
			f.changedAt = w.now
		}
	}
}

func (w *world) publishFollower(f *follower) {
	for _, p := range w.processes {
		if !p.keeper && p.unclaimed.keys != nil {
			p.hearFollower(f)
		}
	}
}

func (p *process) copyOf(f *follower) *followerCopy {
	u := &p.unclaimed
	if at := slices.IndexFunc(u.copies, func(c *followerCopy) bool { return c.follower == f }); at >= 0 {
		return u.copies[at]
	}
	c := &followerCopy{follower: f, p: p}
	c.requests = queue{p: p, work: c.dequeue, delay: func() time.Duration { return p.between(0, 5*time.Millisecond) }}
	u.copies = append(u.copies, c)
	return c
}

// hearFollower is the informer of followers. It keeps no order with that of their roots.
func (p *process) hearFollower(f *follower) {
	c := p.copyOf(f)
	c.heardAt = max(c.heardAt+1, p.now+p.objectLink.silence()+p.objectLink.latency())
	p.later(c.heardAt-p.now, func() {
		switch keys := p.unclaimed.keys; {
		case f.deleted && !c.cached:
			return
		case f.deleted:
			c.cached = false
			keys.Dropped(f.key)
		case f.key.Name != groupKey:
			c.cached, c.known, c.storedRoot = true, true, f.root
			if _, rerooted := keys.Changed(f.key, rootKey(f.root)); rerooted {
				c.changedHands(engine.Rerooted(rootKey(f.root)), true)
			}
		}
		c.requests.add(0)
	})
}

func rootKey(name string) *engine.Key {
	if name == "" {
		return nil
	}
	return &engine.Key{Name: name}
}

func (c *followerCopy) request() format.Request { return format.Request{Name: c.key.Name} }

func (c *followerCopy) changedHands(change engine.Change, elsewhere bool) {
	c.tellPeers(c.p.unclaimed.keys.ChangedHands(c.key, change, elsewhere && !c.p.view.Alone(), c.p.clock()))
}

func (c *followerCopy) tellPeers(notice engine.Notice) {
	if request := c.request(); notice != (engine.Notice{}) {
		c.p.member.Mailbox().SetFinishing(request, notice.Finishing)
		if request.FreedFor = string(notice.FreedFor); notice.FreedFor != "" {
			_ = c.p.member.Mailbox().Forward(request) // Its name is short.
		}
	}
}

// hearRequests takes what peers have forwarded.
func (p *process) hearRequests(requests []format.Request) {
	for _, r := range requests {
		if !p.keeper {
			c := p.copyOf(p.followerOf(r.Name))
			p.unclaimed.keys.Freed(c.key, engine.Change(r.FreedFor), p.clock())
			c.enqueue()
		}
	}
}

// eachFollower goes in a fixed order, which the table's own is not.
func (e *entry) eachFollower(do func(*followerCopy)) {
	keys := e.unclaimed.keys.Of(engine.Key{Name: e.server.names[e.slot]})
	for _, c := range e.unclaimed.copies {
		if slices.Contains(keys, c.key) {
			do(c)
		}
	}
}

func (c *followerCopy) enqueue() {
	if c.p.unclaimed.keys.Asked(c.key) {
		c.requests.add(0)
	}
}

func (c *followerCopy) AskRoot(root engine.Key) engine.Effect {
	if c.p.informer.listeners == nil {
		c.requests.add(time.Second) // Its workers wait for its caches.
		return nil
	}
	return c.p.entry(c.p.server.slot(root.Name)).tell(engine.FollowerRequested{})
}

func (c *followerCopy) BeginUnclaimed(key engine.Key) (*fence.WritePermit, bool) {
	p := c.p
	u, partition := &p.unclaimed, p.partitionOf(key.Name)
	for _, access := range u.accesses {
		if access.partition == partition {
			return access.Begin(p.clock()), engine.UnclaimedElsewhere(partition, p.view)
		}
	}
	u.accesses = append(u.accesses, partitionAccess{p.member.Fence().NewAccess(partition, func() { u.reviews.add(0) }), partition})
	u.reviews.add(0)
	return nil, false
}

func (p *process) reviewUnclaimed() {
	u := &p.unclaimed
	defer u.reviews.done()
	for _, access := range u.accesses {
		if !access.Unclaimed(p.clock()) {
			continue
		}
		due := u.keys.InPartitions(func(key engine.Key) bool { return p.partitionOf(key.Name) == access.partition })
		for _, c := range u.copies {
			if _, is := due[c.key]; is {
				c.enqueue()
			}
		}
	}
}

// dequeue is the controller's worker.
func (c *followerCopy) dequeue() {
	p, keys := c.p, c.p.unclaimed.keys
	if c.key.Name == groupKey && p.unclaimed.onLeader {
		c.runOnLeader()
		return
	}
	root := rootKey(c.storedRoot)
	if c.cached {
		keys.RequestedWithRoot(c.key, root)
	} else {
		root = keys.Requested(c.key)
	}
	placed := engine.Place(c.key, root, c)
	if placed.Permit == nil || placed.IfGone == nil {
		c.admit(root, placed)
		return
	}
	gone := false
	p.objectLink.call(func() error {
		gone = p.server.objects[p.server.slot(root.Name)] == nil
		return nil
	}, func(err error) {
		if err != nil {
			c.requests.add(time.Second)
		}
		if err != nil || !gone {
			placed.Permit.End(p.clock())
			placed = engine.Placed{Elsewhere: true}
		}
		c.admit(root, placed)
	})
}

func (c *followerCopy) admit(root *engine.Key, placed engine.Placed) {
	p := c.p
	admitted, askAgain := p.unclaimed.keys.Admit(c.key, root, placed, p.member.Mailbox().FinishingElsewhere(c.request()), p.view, p.clock())
	if askAgain > 0 {
		c.requests.add(askAgain)
	}
	if !admitted {
		c.requests.done()
		return
	}
	c.permit, c.servedRoot = placed.Permit, c.storedRoot
	r := &reconcile{Call: engine.Call{Permit: placed.Permit}, p: p, serial: p.Counts.Reconciles, stubborn: true}
	if root != nil && placed.IfGone == nil {
		e := p.entry(p.server.slot(root.Name))
		r.copy = e.stored
		e.judgeWidePause(root.Name, true)
		e.judgeClaim(r.copy)
		e.began(r)
		p.Counts.Followed++
	} else if p.Counts.Unclaimed++; root == nil { // A follower of a deleted root has had its permit since before a read.
		p.judgeWidePause(c.key.Name, false)
	}
	if !c.cached && c.deleted {
		c.deletions++
	}
	c.run(r, func() {
		r.Permit.End(p.clock())
		c.tellPeers(p.unclaimed.keys.Ended(c.key))
	})
}

func (c *followerCopy) runOnLeader() {
	p := c.p
	c.requests.add(time.Second)
	if p.view.IsDefault() {
		if valid, end, later := p.member.Fence().BeginLeaderReconcile(p.clock()); later == nil {
			r := &reconcile{Call: engine.Call{Permit: p.member.Fence().LeaderPermit()}, p: p, stubborn: true, lapsed: valid.Err}
			if last := c.latest; last != nil && last.p.killedLately() && slices.Contains(c.running, last) && !c.excuses(last) {
				p.violate("G1", "%s began the leader's work just after %s was killed in the middle of it", p.name, last.p.name)
			}
			c.latest = r
			c.writeAsLeader(r)
			c.run(r, end)
			return
		}
	}
	c.requests.done()
}

// writeAsLeader sends a write that the reconcile does not wait for.
func (c *followerCopy) writeAsLeader(r *reconcile) {
	p := c.p
	if later, err := r.Permit.BeginWrite(p.clock()); later != nil || err != nil {
		return
	}
	sentUnder := p.lapses
	p.objectLink.call(func() error {
		if next := c.latest.p; next != p && p.killedLately() && p.lapses == sentUnder && !c.excuses(r) {
			p.violate("G1", "a write of the killed leader %s landed after %s had begun its work", p.name, next.name)
		}
		return nil
	}, func(err error) { r.Permit.EndWrite(errors.Is(err, errUnknown), p.clock()) })
}

// run judges a reconcile, and lets it take a while. It heeds no context.
func (c *followerCopy) run(r *reconcile, end func()) {
	p := c.p
	p.logf("%s reconciles the follower %s", p.name, c.key.Name)
	switch rival := c.rival(p); {
	case rival == nil || !r.live():
	case c.excuses(r) || c.excuses(rival):
		p.Counts.Overlaps++
	default:
		p.violate("G1", "%s began to reconcile the follower %s while %s still did", p.name, c.key.Name, rival.p.name)
	}
	c.running = append(c.running, r)
	work := p.work
	if work == 0 {
		work = p.between(0, [...]time.Duration{200 * time.Millisecond, 200 * time.Millisecond, 3 * time.Second, 12 * time.Second}[p.random.IntN(4)])
	}
	p.later(work, func() {
		if c.ended(r); r.copy != nil {
			r.copy.life.ended(r)
		}
		if end(); p.busy && !c.deleted {
			c.requests.add(p.between(100*time.Millisecond, 1500*time.Millisecond))
		}
		c.requests.done()
	})
}

// excuses reports whether an overlap with a reconcile is one that is not promised against: the Leases were
// destroyed, its root's claim was stripped, it changed hands while its process could not hear of that,
// or it is the work of a leader that was falsely reported dead.
func (f *follower) excuses(r *reconcile) bool {
	p := r.p
	deaf := f.changedAt > 0 && (p.startedAt+leaseDuration > f.changedAt || p.faultsEnd > f.changedAt || p.watchLag() > 0)
	deposed := f.key.Name == groupKey && p.unclaimed.onLeader && p.pod != nil && p.pod.misreported
	return (p.doomedUntil > 0 && p.now < p.doomedUntil+leaseDuration) || deaf || deposed || (r.copy != nil && r.copy.life.strippedAt > 0)
}

// unfollowed names work without a claim that its owner has not taken up, or returns "".
func (w *world) unfollowed() string {
	for _, f := range w.followers {
		var owner *process
		if f.root == "" {
			owner = w.partitionOwner(f.key.Name)
		} else if o := w.server.objects[w.server.slot(f.root)]; o != nil {
			owner = w.owner(o)
		}
		if owner != nil && f.deleted && f.deletions == 0 && f.faults == w.Counts.Faults && owner.copyOf(f).storedRoot == f.root && owner.copyOf(f).known {
			return "nobody has reconciled the deletion of the follower " + f.key.Name
		}
		if owner != nil && !f.deleted && (f.key.Name != groupKey || !owner.unclaimed.onLeader) && !owner.serves(f) {
			return fmt.Sprintf("%s has the follower %s, and has not reconciled it", owner.name, f.key.Name)
		}
	}
	return ""
}

func (p *process) serves(f *follower) bool {
	c := p.copyOf(f)
	return c.permit != nil && c.permit.Err() == nil && c.servedRoot == f.root
}

// orphaned names a follower whose root was deleted at rest, and that the default
// environment has not taken up, or returns "".
func (w *world) orphaned(deleted []*object) string {
	for _, o := range deleted {
		owner := w.partitionOwner(o.Name)
		// Another environment that partitions in another way hides its objects from a Partitioned cache.
		if owner == nil || (owner.informer.partitioned && o.Labels[w.keys.Partition] != owner.partitionOf(o.Name).String()) {
			continue
		}
		for _, f := range w.followers {
			if f.root == o.Name && !f.deleted && !owner.serves(f) {
				return fmt.Sprintf("%s is gone, and %s has not reconciled its follower", o.Name, owner.name)
			}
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

// followers changes what objects follow.
func (g *generator) followers() {
	if g.random.IntN(6) == 0 {
		g.say("delete-follower", g.object())
	} else {
		g.say("reroot", g.object(), pick(g, "", g.object(), g.object(), strings.Repeat(g.object(), 2)))
	}
}
