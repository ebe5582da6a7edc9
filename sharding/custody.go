package sharding

import (
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"envshard.dev/envshard/lease"
)

// A Custody is one instance's dealings with the object of one name. It turns
// the verdicts of [Decide] into steps that are safe in the order given:
//
//	Claim or CatchUp → Wait for the cache → Admit → Reconcile …
//	… → Wait for the drain → Relinquish → Release
//
// One goroutine at a time takes those steps. Reconciles may call
// [Custody.Begin] from any.
type Custody struct {
	gate      *gate
	partition Partition
	// key is the object's in the crash note. It has slot there while running is not zero.
	key  objectKey
	slot uint8
	// namespace is the object's, once it has been admitted.
	namespace string
	// wake asks for [Custody.Next] to be called. It runs under the gate's lock.
	wake func()

	stage stage
	// tenure is the partition's [View.Tenure] when stage or minVersion was set.
	tenure uint32
	// minVersion is a resourceVersion from after the last owner's last write, from our own
	// last write, or of a copy that lacked our claim. It is cleared once the cache has reached it.
	// Invariant: no reconcile is admitted on an older copy.
	minVersion string
	// fresh says that minVersion came from the API server after we last let go of
	// the object. Otherwise another instance may have written it since.
	fresh bool
	// deleted says that the object is deleted, and only its last calls remain.
	deleted bool

	// pass is nil unless reconciles are admitted or being drained.
	pass *Pass
	// turnedAway says that a reconcile could not begin although pass is still good,
	// so the object must be enqueued again.
	turnedAway bool
	// running counts the reconciles in progress, and writing the writes.
	running, writing int
	// The drain timeout counts from drainStartedAt, and the grace of an overrun from revokedAt.
	drainStartedAt, revokedAt lease.Instant
	// drainEndReported says that wake was called for the end of the drain. To call it at
	// every step would flood the caller when thousands of objects move.
	drainEndReported bool
	// unknownWrite says that a write failed, at unknownWriteAt, and may yet commit.
	unknownWrite   bool
	unknownWriteAt lease.Instant
	// wakeWhenIdle asks for wake at the end of the last reconcile.
	wakeWhenIdle bool
	// released says that a release was asked for since the last claim.
	released bool
	// refusal is nil unless the object needs a patch, and reservation unless its claim is refused.
	refusal     *refusal
	reservation *reservation
}

type stage int

const (
	// vacant does not have the object.
	vacant stage = iota
	// holding has the object, and reconciles it whenever it has a pass.
	holding
	// draining lets the reconciles end, and starts no more.
	draining
	// evicted is draining without a right to the partition: another instance may
	// be at work in it already. Invariant: there is no pass, and none is issued.
	evicted
)

// NewCustody returns the custody of one name in a partition. It calls wake when
// [Custody.Next] may have more to say; wake must not block or call back.
func (m *Member) NewCustody(partition Partition, wake func()) *Custody {
	return &Custody{gate: m.gate, partition: partition, wake: wake}
}

// Next says what to do now about the object as the cache has it. Call it again
// after each step, when the object or the view changes, and on wake. The view
// is the one that the verdict was reached on.
func (c *Custody) Next(o Object, now lease.Instant) (Verdict, *View) {
	g := c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	view := g.view
	v := c.despiteRefusal(Decide(o, view, now), o, now)
	g.requestTask(v.task)
	if c.stage == vacant && c.tenure != view.tenures[c.partition] {
		c.tenure, c.fresh = view.tenures[c.partition], false
	}
	behind, comparable := c.behind(o.Meta.GetResourceVersion())
	g.noteBehind(c, behind && comparable && v.Action == Reconcile, now)

	if c.stage != vacant && !behind {
		if !c.holdsUnder(o.annotation(o.Keys.Claim)) && !c.bridgesErasure(o, 3, now) {
			// Somebody stripped the claim. Anybody may take the object now, so
			// there is no time for a drain. This copy may be from a live read, and
			// an older one in the cache must not let the reconciles begin again.
			c.revoke(errLost, now)
			c.minVersion = o.Meta.GetResourceVersion()
		}
		if v.Action != Reconcile && v.Action != Repair && v.Action != Claim {
			c.startDrain(now)
		}
	}
	restoring := v.Action == Claim && o.Erasure != nil && !behind && c.stage != evicted
	switch {
	case restoring && c.running > 0 && c.bridgesErasure(o, 2, now):
		// The reconcile that erased the marks may write again, and would conflict with our patch.
		v, c.wakeWhenIdle = v.with(Wait, "its marks are put back when its reconcile has ended"), true
	case c.stage >= draining && !restoring:
		return c.drainVerdict(v, now), view
	case v.Action == Ignore || v.Action == Wait:
	case c.mustAwaitRenewal(now):
		v = v.with(Wait, errLapsed.Error())
	case behind && comparable:
		v = v.with(Wait, "the cache is behind")
	case (v.Action == Reconcile || (c.released && (behind || v.Action != Release))) && c.stage == vacant && !c.workEnded(now):
		// Our release may yet commit, and let another environment in while we
		// reconcile. A new claim would not stop it: the claim has the same text as the
		// old one, so the release's test would still pass. Only an answer from after
		// this wait can tell whether it has, so a repair and a catch-up wait too.
		v = v.with(Wait, "a write to it has an unknown outcome")
	case behind, v.Action == Reconcile && !c.fresh:
		v = v.with(CatchUp, "another instance may have written it since it was cached")
	case v.Action == Claim || v.Action == Release:
		c.released = v.Action == Release
		c.fresh = c.fresh && !c.released
	case v.Action == Reconcile:
		c.key, c.namespace = keyOf(o.Meta.GetUID()), o.Meta.GetNamespace()
		if v = c.judgePause(v, o, now); v.Action == Reconcile && (c.pass == nil || c.turnedAway) {
			c.admit()
			v.Action = Admit
		}
	}
	return v, view
}

// behind compares a cached version with minVersion. An aggregated API may have
// versions that are not numbers, and then only the same one will do.
func (c *Custody) behind(version string) (behind, comparable bool) {
	if c.minVersion == "" || c.minVersion == version {
		c.minVersion = ""
		return false, true
	}
	order, err := resourceversion.CompareResourceVersion(version, c.minVersion)
	if err == nil && order > 0 {
		c.minVersion = ""
	}
	return c.minVersion != "", err == nil
}

// Saw takes the resourceVersion that the API server gave for the step that
// [Custody.Next] asked for: a CatchUp, or any patch.
//
// A Claim with no version stands for no write. It adopts an object that was
// deleted between two owners, so that [Custody.Departed] admits its last calls
// if the instance owns the partition now.
func (c *Custody) Saw(action Action, version string, now lease.Instant) {
	g := c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	c.minVersion, c.fresh = version, action != Release && action != Unlabel && action != PutBack
	if action != Claim || c.stage != vacant {
		return
	}
	// It is ours from here, even if it is deleted before the cache shows it.
	c.stage = holding
	g.markBusy(c)
	switch tenure := g.view.tenures[c.partition]; {
	case tenure != 0 && version == "":
		c.tenure, c.fresh = tenure, false
	case tenure == 0 || tenure != c.tenure:
		// The partition moved while the claim was on its way.
		c.evict(now)
	}
}

// Departed takes the place of [Custody.Next] once the object is known to be
// deleted. Reconciles are admitted for its last calls, also during a drain,
// until the caller calls [Custody.Relinquished] or the verdict says to.
//
// That holds even after Next has said Relinquish, provided that the Lease is
// valid, the partition has not moved on, and the drain timeout has not passed.
func (c *Custody) Departed(now lease.Instant) Verdict {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	v := Verdict{Action: Reconcile, Reason: "it was deleted"}
	c.turnedAway = c.turnedAway || !c.deleted
	c.deleted = true
	switch {
	case c.stage == vacant:
		v.Action = Ignore
	case c.pass == nil && c.stage != holding && !c.mayReadmit(now):
		return c.drainVerdict(v, now)
	case c.mustAwaitRenewal(now):
		return v.with(Wait, errLapsed.Error())
	case c.pass == nil || c.turnedAway:
		c.admit()
		v.Action = Admit
	}
	return v
}

// mayReadmit reports whether a custody whose drain has taken its pass may have
// another. Until the drain timeout it keeps the partition from moving, so no
// other instance can have begun.
func (c *Custody) mayReadmit(now lease.Instant) bool {
	return c.stage == draining && now.AtLeast(c.drainStartedAt) < c.gate.drainTimeout && c.gate.check(now) == nil
}

// Disown takes the place of [Custody.Next] for an object that the instance is
// to let go of whatever its route. It ends in Relinquish, and then Ignore.
func (c *Custody) Disown(now lease.Instant) Verdict {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	v := Verdict{Action: Ignore, Reason: "it has left the cache"}
	if c.stage == vacant {
		return v
	}
	c.startDrain(now)
	return c.drainVerdict(v, now)
}

// Unclaimed takes the place of every other step, for a custody that stands for all
// the work in its partition that has no claim. That work is the default environment's.
// Call it when the view changes, and on wake. It reports whether reconciles have
// just been admitted, as [Admit] does.
func (c *Custody) Unclaimed(now lease.Instant) (admitted bool) {
	g := c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	ours := g.view.IsDefault() && g.view.owned.Has(c.partition)
	if !ours {
		c.startDrain(now)
	}
	if c.stage >= draining && c.workEnded(now) {
		c.relinquish(now)
	}
	if admitted = ours && c.stage < draining && !c.mustAwaitRenewal(now) && (c.pass == nil || c.turnedAway); admitted {
		c.admit()
	}
	return admitted
}

// Relinquished ends the instance's hold on the object.
func (c *Custody) Relinquished(now lease.Instant) {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	c.relinquish(now)
}

func (c *Custody) relinquish(now lease.Instant) {
	c.revoke(errLost, now)
	c.gate.trials.end(c)
	c.gate.noteBehind(c, false, now)
	c.stage, c.fresh, c.deleted = vacant, false, false
	c.ended(now)
}

// Vacant reports whether the custody has no object and no work outstanding, so
// that it can be dropped.
func (c *Custody) Vacant(now lease.Instant) bool {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	c.gate.noteBehind(c, false, now) // It is about to be dropped, or asked again.
	return c.stage == vacant && c.workEnded(now)
}

// mustAwaitRenewal reports whether the instance may not work now, and if so has
// the custody woken when it may. The caller cannot rely on a new view for that,
// because a lapse can be over before any view shows it.
func (c *Custody) mustAwaitRenewal(now lease.Instant) bool {
	if c.gate.check(now) == nil {
		return false
	}
	c.gate.awaitingRenewal[c] = struct{}{}
	return true
}

// admit lets reconciles begin.
func (c *Custody) admit() {
	if c.pass == nil {
		c.pass = newPass(c)
	}
	c.stage, c.turnedAway = max(c.stage, holding), false // A drain goes on.
	c.gate.markBusy(c)
}
