package engine

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/lease"
)

// A Host is what a [Tracker] needs to know of the instance that it is in.
type Host interface {
	Member() *member.Member
	// NamespaceRoute returns the route of the object's namespace, if that is known
	// without I/O. It must be known throughout a worker's turn.
	NamespaceRoute() (route string, known bool)
	// Stored returns the copy that the informer's store has now, or nil.
	Stored() metav1.Object
	// Wake asks for a [Turn]. It is called under the fence's lock, from any
	// goroutine, and must not block or step the tracker.
	Wake()
}

// A Tracker is an [Object] with its access at the fence. It is not safe for concurrent use.
type Tracker struct {
	Object
	// Access is nil while the partition is another instance's.
	Access *fence.Access
}

// Step is [Object.Step], with the effects that need the fence carried out.
// It gives each Patch, Call and Follow its permit, and drops a call that gets none: the
// verdict is Admit when calls are possible again.
func (t *Tracker) Step(event Event, host Host, now lease.Instant) (left []Effect) {
	// These are looked up here, so that they are no older than the last step.
	switch e := event.(type) {
	case Requested:
		event = Requested{e.Controller, host.Stored()}
	case FollowerRequested:
		event = FollowerRequested{host.Stored()}
	case CacheChanged:
		if t.kind.Partitioned && t.cached == nil {
			e.Elsewhere = !host.Member().View().Partitions().Has(t.Partition)
			event = e
		}
	case CacheDropped:
		view := host.Member().View()
		if view.Retained().Has(t.Partition) || view.Moving().Has(t.Partition) {
			e.OurClaim = view.Claim()
		}
		e.Reserved = view.ReservedElsewhere(decision.Object{Meta: e.Last})
		event = e
	}
	for event != nil {
		effects := t.Object.Step(event, now)
		if event = nil; left == nil {
			left = effects[:0] // It never overtakes the loop.
		}
		for _, effect := range effects {
			switch e := effect.(type) {
			case Decide:
				if event, effect = t.decide(e, host, now), nil; event == nil {
					effect = Wake{Priority: Changed}
				}
			case OpenAccess:
				locked := t.ensureAccess(host).Lock()
				locked.Open(e.Epoch, now)
				locked.Unlock()
				continue
			case CloseAccess:
				if t.Access != nil {
					t.Access.Close(now)
					host.Member().NoteCacheBehind(t.Access, false, now)
				}
				continue
			case Patch:
				// Labels give no rights, and an Unlabel's partition may be another's.
				if e.Verdict.Action != decision.Unlabel {
					e.Permit = t.ensureAccess(host).PatchPermit(e.View)
				}
				effect = e
			case Call:
				if e.Permit = t.Access.Begin(now); e.Permit == nil {
					continue
				}
				effect = e
			case Follow:
				if e.Permit = t.Access.Begin(now); e.Permit == nil {
					continue
				}
				effect = e
			case RootChanged:
				// Within one environment the followers stay in the root's partition. A new
				// root may yet go to an environment that has not started.
				if e.Gone && !e.Elsewhere && !host.Member().View().HasOtherEnvironment() {
					continue
				}
			case RootElsewhere:
				if t.mayCome(host, now) {
					continue
				}
			case Forget:
				// The access wakes us once its writes have settled. And a controller can
				// hear of a new object before we do, and will not ask twice.
				if !t.idle(host, now) || host.Stored() != nil {
					continue
				}
			}
			if effect != nil {
				left = append(left, effect)
			}
		}
	}
	return left
}

// erasureIsOf reports whether the erasure was worked out for a copy like the one that is asked about:
// the cache's, or a live one of an object that has left the cache.
func (t *Tracker) erasureIsOf(ask Decide) bool {
	if t.cached == nil {
		return ask.Copy != nil && ask.Copy.GetUID() == t.erasure.UID && (ask.Question == Preview || !t.erasure.Taken)
	}
	return sameObject(ask.Copy, t.cached) && t.kind.claimOf(ask.Copy) == t.kind.claimOf(t.cached)
}

// decide returns nil if the route of the namespace has yet to be read.
func (t *Tracker) decide(ask Decide, host Host, now lease.Instant) Event {
	route, known := host.NamespaceRoute()
	if !known && ask.Copy != nil {
		return nil
	}
	d := Decided{Decide: ask, View: host.Member().View(), Object: decision.Object{
		Meta: ask.Copy, Kind: t.kind.GroupKind, Partition: t.Partition, NamespaceRoute: route,
		Keys: t.kind.keys(), Finalized: t.kind.Finalizers != 0,
	}}
	if t.terminatingSince != nil {
		d.Object.TerminatingSince = *t.terminatingSince
	}
	if t.erasure != nil && t.erasureIsOf(ask) {
		d.Object.Erasure = t.erasure
	}
	elsewhere := !d.View.Partitions().Has(t.Partition)
	switch {
	case ask.Question == Adopt && d.View.Moving().Has(t.Partition) && t.idle(host, now):
		d.Verdict.Action = decision.Wait // Whoever gets the partition makes the calls.
	case ask.Question == Adopt:
		t.adopt(t.ensureAccess(host), now)
		fallthrough
	case ask.Question == LastCalls:
		d.Verdict = lastCalls(t.Access, now)
	case ask.Question == Leave:
		d.Verdict = leave(t.Access, now)
	case ask.Question == Preview && ask.Copy == nil:
	case ask.Question == Preview, t.Access == nil && t.progress == nil && elsewhere:
		d.Verdict = decision.Decide(d.Object, d.View, now)
	default:
		d.Verdict, d.View = t.next(d.Object, t.ensureAccess(host), host.Member(), now)
		if elsewhere && d.Verdict.Action == decision.Ignore && t.idle(host, now) {
			t.Access, t.progress = nil, nil
		}
	}
	d.Epoch = d.View.Epoch(t.Partition)
	return d
}

// mayCome reports whether an object that the instance does not have may be on its way here.
func (t *Tracker) mayCome(host Host, now lease.Instant) bool {
	d, decided := t.decide(Decide{Question: Preview, Copy: host.Stored()}, host, now).(Decided)
	return !decided || d.Copy == nil || d.Verdict.Action != decision.Ignore || d.View.Moving().Has(t.Partition)
}

func (t *Tracker) ensureAccess(host Host) *fence.Access {
	if t.Access == nil {
		t.Access = host.Member().Fence().NewAccess(t.Partition, host.Wake)
	}
	return t.Access
}

// idle reports whether the fence has nothing of the object's, so that its access can be dropped.
func (t *Tracker) idle(host Host, now lease.Instant) bool {
	if t.Access == nil {
		return true
	}
	host.Member().NoteCacheBehind(t.Access, false, now) // It is about to be dropped, or decided again.
	return t.Access.Idle(now)
}
