package engine

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// This file decides whether a request for a key without a claim runs here, and now.

// A FollowerHost is what [Followers] need to know of their instance.
type FollowerHost interface {
	// AskRoot gives [FollowerRequested] to a root's machine, and returns the answer or nil.
	AskRoot(root Key) Effect
	// BeginUnclaimed begins unclaimed work in a key's partition. If that is not possible, it
	// returns nil, and whether that is because the partition is somebody else's to keep.
	BeginUnclaimed(key Key) (permit *fence.WritePermit, elsewhere bool)
}

// A Placed says where a request stands.
type Placed struct {
	// Permit is nil if the request is not this instance's now. Otherwise the caller must end it.
	Permit *fence.WritePermit
	// IfGone is a root that the cache lacks, or nil. It may be new, or another environment's.
	// So the reconcile may begin only once a live read has found it gone.
	IfGone *Key
	// Orphaned says that the key has its place because the claimed object that it goes with is gone.
	Orphaned bool
	// Elsewhere says that another instance has the key, and is to keep it.
	Elsewhere bool
}

// Place gives a key to the instance that has its root, or else its partition. If the root is
// gone that is the root's partition, so that a follower stays where it is when its root is deleted.
func Place(key Key, root *Key, host FollowerHost) (p Placed) {
	if root != nil {
		switch answer := host.AskRoot(*root).(type) {
		case Follow:
			return Placed{Permit: answer.Permit, Orphaned: answer.Orphaned}
		case RootUncached:
			key, p.IfGone, p.Orphaned = *root, root, true
		case RootElsewhere:
			return Placed{Elsewhere: true}
		default:
			return Placed{}
		}
	}
	p.Permit, p.Elsewhere = host.BeginUnclaimed(key)
	return p
}

// UnclaimedElsewhere reports whether a partition's unclaimed work is another instance's to keep.
func UnclaimedElsewhere(p format.Partition, view *decision.View) bool {
	return !view.IsDefault() || (!view.Retained().Has(p) && !view.Moving().Has(p))
}

// A handoff is a follower's way to another root, or to none. No drain comes before that, since nobody
// knows of it in advance. So the next owner waits until the last one says that it has finished. There may
// be no last one, so it waits for at most one lease duration, unless that says it is still finishing.
type handoff struct {
	// change is the latest, and awaited the one that began the wait. The last owner may answer either.
	change, awaited Change
	// since is when the wait began, or when freedFor was heard.
	since lease.Instant
	waits bool
	// freedFor is a notice that came before the change itself, or "".
	freedFor Change
	// finishing says that a reconcile runs here from before the change.
	finishing bool
	// orphanedAt is when its root was found gone, if the cache could not show that. Otherwise it is nil.
	orphanedAt *lease.Instant
}

// A Notice is what peers must be told of a follower. The zero value says nothing.
type Notice struct {
	// Finishing goes to [member.Mailbox.SetFinishing], and FreedFor into a forwarded request.
	Finishing bool
	FreedFor  Change
}

// A Change names the reason why a follower changes hands, alike in every instance. Not every instance sees
// every change, so a notice that did not name its own could be taken for that of a later one.
type Change string

// Rerooted is the change by which a follower gets another root, or none.
func Rerooted(root *Key) Change { return Change(ptr.Deref(root, Key{}).String()) }

// Came is the change by which a follower's root enters the cache. It has the event's version, because
// a filter can make one object come and go again and again. An instance that learns of the
// change from a list may give it another name, and then waits as if no notice had come.
func Came(root metav1.Object) Change { return "+" + versionOf(root) }

// Went is the change by which a follower's root leaves the cache.
func Went(root metav1.Object) Change { return "-" + versionOf(root) }

func versionOf(root metav1.Object) Change {
	return Change(string(root.GetUID()) + "@" + root.GetResourceVersion())
}

// ChangedHands notes that a key may have another owner now. elsewhere says that its last one may be another instance.
func (f *Followers) ChangedHands(key Key, change Change, elsewhere bool, now lease.Instant) (tell Notice) {
	h, permit := f.handoffs[key], f.all[key].permit
	wasHere, freed := permit != nil && permit.Err() == nil, h.freedFor == change && now.AtMost(h.since) < f.leaseDuration
	if h.change, h.freedFor, h.orphanedAt = change, "", nil; elsewhere && !wasHere && !freed {
		h.since, h.waits, h.awaited = now, true, change
	}
	if h.finishing = f.running.Has(key); wasHere && !h.finishing {
		tell.FreedFor = change
	}
	f.putHandoff(key, h)
	// The permit is that of the root that it had, and says nothing about the next change.
	f.update(key, func(record *follower) { record.permit, record.overtaken = nil, true })
	tell.Finishing = h.finishing
	return tell
}

// Freed takes a peer's [Notice]. The caller then enqueues the key.
func (f *Followers) Freed(key Key, freedFor Change, now lease.Instant) {
	switch h := f.handoffs[key]; {
	case h.waits && (freedFor == h.change || freedFor == h.awaited):
		h.waits = false
		f.putHandoff(key, h)
	case !h.waits && f.all[key].standing != unseen:
		h.freedFor, h.since = freedFor, now
		f.putHandoff(key, h)
	}
}

func (f *Followers) putHandoff(key Key, h handoff) {
	if f.handoffs[key] = h; !h.waits && !h.finishing && h.freedFor == "" && h.orphanedAt == nil {
		delete(f.handoffs, key)
	}
}

// Admit takes the result of [Place] for a request that went by root, and reports whether the reconcile may
// begin. If so, [Followers.Ended] must follow. If not, Admit has ended the permit, and may say when to ask again.
// finishingElsewhere is what the peers' Leases say of the key.
func (f *Followers) Admit(key Key, root *Key, placed Placed, finishingElsewhere bool, view *decision.View, now lease.Instant) (admitted bool, askAgain time.Duration) {
	if placed.Permit == nil {
		return false, f.refused(key, placed.Elsewhere, now)
	}
	h := f.handoffs[key]
	// The cache finds a root by its holder's partition label, so it may never have had this one.
	if f.partitioned && placed.Orphaned && h.orphanedAt == nil && f.all[key].permit != placed.Permit && view.OthersPartitionDifferently() {
		h.orphanedAt = new(now)
		f.putHandoff(key, h)
	}
	switch left := f.leaseDuration - now.AtLeast(h.since); {
	case f.all[key].overtaken || !ptr.Equal(f.all[key].root, root):
		askAgain = time.Millisecond // Its root has changed, come or gone while it was being placed.
	case h.waits && left > 0:
		askAgain = left
	case placed.Orphaned && f.partitioned && view.HasOtherEnvironment() && placed.Permit.Age(now) < f.leaseDuration:
		// The root may have gone just before the cache had its partition, in another
		// environment. Its owner there needs time to say that it is still finishing.
		askAgain = f.leaseDuration - placed.Permit.Age(now)
	case h.orphanedAt != nil && now.AtLeast(*h.orphanedAt) < f.leaseDuration:
		askAgain = f.leaseDuration - now.AtLeast(*h.orphanedAt)
	case finishingElsewhere:
		askAgain = f.leaseDuration / 10
	default:
		delete(f.handoffs, key)
		delete(f.owedSince, key)
		f.running.Insert(key)
		f.update(key, func(record *follower) { record.permit, record.owed = placed.Permit, false })
		return true, 0
	}
	placed.Permit.End(now)
	return false, askAgain
}

// Ended notes the end of a reconcile.
func (f *Followers) Ended(key Key) (tell Notice) {
	f.running.Delete(key)
	if h := f.handoffs[key]; h.finishing {
		h.finishing, tell.FreedFor = false, h.change
		f.putHandoff(key, h)
	}
	return tell
}

// refused notes that a request is not this instance's now, and returns when to ask again, or zero.
//
// An object that exists is enqueued by each instance that gets it. A deletion has only this one
// request. So every instance keeps that, until the key has been another's for so long that the other
// has either served it or lost it. If the key comes here before then, it is served here too.
func (f *Followers) refused(key Key, elsewhere bool, now lease.Instant) time.Duration {
	if !f.all[key].owed {
		return 0
	}
	since, known := f.owedSince[key]
	if !known || !elsewhere {
		since, f.owedSince[key] = now, now
	}
	if left := owedFor*f.leaseDuration - now.AtLeast(since); left > 0 {
		return left
	}
	f.update(key, func(record *follower) { record.owed = false })
	delete(f.owedSince, key)
	return 0
}

// owedFor is in lease durations. A takeover begins within one.
const owedFor = 2
