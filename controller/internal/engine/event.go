package engine

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
)

// An Event is something that has happened to an object. The copies of objects
// in events and effects may be a cache's own, so nobody may change them.
type Event interface{ applyTo(*step) }

// News from outside.
type (
	// CacheChanged is an informer's add or update.
	CacheChanged struct {
		Copy metav1.Object
		// Listed says that the object was in the informer's first list, and so is no news.
		Listed bool
		// Elsewhere says that the partition is not the instance's. The [Tracker] sets it, for a partitioned cache.
		Elsewhere bool
	}
	// CacheDropped is an informer's delete. It does not prove a deletion: the
	// object may only have left a selector.
	CacheDropped struct {
		Last metav1.Object
		// OurClaim is the claim of the instance's environment, or empty if the
		// object's partition is another instance's, and is staying there. The [Tracker] sets it.
		OurClaim string
		// Reserved says that another environment works on the object without a claim. The [Tracker] sets it too.
		Reserved bool
	}
	// ViewChanged says that the Leases, or the route of the namespace, have changed.
	ViewChanged struct{}
	// StrayListed says that a list has shown the object, with marks of ours,
	// outside the author's selectors.
	StrayListed struct{}
	// ChildDropped says that a child of the object has left the cache.
	ChildDropped struct{}
	// ControllersChanged follows [Kind.Start] and [Kind.Stop]. With the last
	// controller the informer's events stop, and with the next they begin afresh.
	ControllersChanged struct{ Started Controllers }
	// Turn answers [Wake]. It comes from a worker, so its effects may be I/O.
	Turn struct {
		// Backlog says that requests are waiting in some controller's queue.
		Backlog bool
	}
	// Requested says that a controller has taken the object's name from its queue.
	Requested struct {
		Controller int
		// Copy is what the informer's store has, or nil. The [Tracker] sets it. The
		// store is ahead of its listeners, so no CacheChanged may have shown it yet.
		Copy metav1.Object
	}
	// FollowerRequested says that a controller is about to reconcile a follower
	// whose root has this name. Copy is as in [Requested].
	FollowerRequested struct{ Copy metav1.Object }
)

// Answers to effects.
type (
	// Decided answers [Decide].
	Decided struct {
		Decide
		Verdict decision.Verdict
		// Object and View are what the verdict was reached on.
		Object decision.Object
		View   *decision.View
		// Epoch is that of the object's partition in View.
		Epoch uint32
	}
	// Found answers [Read]. Copy is nil if the name has no object.
	Found struct {
		Read
		Copy metav1.Object
		Fit  Fit
	}
	// CaughtUp answers [CatchUp], with a copy from after the last owner's last
	// write. It is nil if the name has no object.
	CaughtUp struct {
		CatchUp
		Copy metav1.Object
	}
	// Patched answers a [Patch] that succeeded.
	Patched struct {
		Action decision.Action
		Stored metav1.Object
		// Undone says what Stored lacks of the patch, or is nil. An admission webhook can do that.
		Undone error
	}
	// Failed answers a [Read], [CatchUp] or [Patch] that did not.
	Failed struct {
		Err error
		// Stale is the copy that a patch was made from, if the server turned the
		// patch down because the object is not like that copy.
		Stale metav1.Object
		// Refused says that Err is the API server's answer to a patch.
		Refused bool
	}
	// ReadRefused says that [Call.Check] has refused a read of a controller's hook.
	ReadRefused struct{ Controller int }
	// Returned answers a [Call] of a cleanup hook, also one that panicked.
	Returned struct {
		Call
		Outcome Outcome
		Err     error
	}
	// FinalizerStays says that the patch of a [CleanupOver] failed.
	FinalizerStays struct {
		Call
		// Stale says that the object has changed since the call's copy.
		Stale bool
	}
	// ReleasedReturned answers [CallReleased].
	ReleasedReturned struct{ CallReleased }
)

// A Fit says how an object stands to the author's selectors.
type Fit int

const (
	// Fits passes them all.
	Fits Fit = iota
	// WrongLabels fails the label selector alone, which a patch can mend.
	WrongLabels
	// WrongFields fails the field selector.
	WrongFields
)

// An Outcome says how a cleanup hook ended.
type Outcome int

const (
	// Unfinished returned an error, asked for more time, or panicked.
	Unfinished Outcome = iota
	// Finished needs no other try.
	Finished
	// Hopeless returned a terminal error.
	Hopeless
	// NotFound returned the API server's error of that name.
	NotFound
	// Cancelled did not finish, and the instance had lost the right to run it.
	Cancelled
)
