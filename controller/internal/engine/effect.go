package engine

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/lease"
)

// An Effect is something that must be done for an object.
type Effect interface{ isEffect() }

// These need the fence. A [Tracker] sees to them.
type (
	// Decide asks for a verdict. It is the last effect of its step, and
	// [Decided] must be the very next event.
	Decide struct {
		Question Question
		Copy     metav1.Object
		Fit      Fit
	}
	// OpenAccess keeps the partition from moving, for an object that was claimed in some epoch.
	OpenAccess struct{ Epoch uint32 }
	// CloseAccess says that the instance has finished with the object,
	// so that its partition may move.
	CloseAccess struct{}
)

// Requests to the API server. They come only after a [Turn], one at a time, and
// the worker that gave the Turn sends them and gives their answer.
type (
	// Read gets the object, past the cache.
	Read struct {
		// AsOf is the resourceVersion to read at. Empty means now.
		AsOf string
		// LookBack says that the read is to find out whether the object had marks then.
		LookBack bool
	}
	// CatchUp gets the object's current version, past the cache.
	CatchUp struct{ Epoch uint32 }
	// Patch writes what the verdict's action says.
	Patch struct {
		Decided
		// Waited is how long a release has waited for reconciles to end.
		Waited time.Duration
		// Labels are the last that passed the author's selector, for a [Restore].
		Labels map[string]string
		// Permit is set by the [Tracker]. It is nil if the patch needs none.
		Permit *fence.WritePermit
	}
)

// Calls of the author's code.
type (
	// Call runs a hook, on the worker that gave [Requested].
	Call struct {
		Controller int
		Hook       Hook
		Copy       metav1.Object
		// Deleted says that the object is gone, and Copy is its last known state.
		Deleted bool
		// Timeout is how long the hook may run. Zero means for ever.
		Timeout time.Duration
		// Permit is set by the [Tracker]. The caller must end it, after [Returned].
		Permit *fence.WritePermit

		owned *ownedObject
		began lease.Instant
	}
	// Follow runs a follower's reconcile, on the worker that gave [FollowerRequested].
	// The [Tracker] sets Permit, which is the root's. The caller must end it.
	Follow struct {
		Permit *fence.WritePermit
		// Orphaned says that the root is a follower itself, and that its own root is gone.
		Orphaned bool
	}
	// RootUncached is the other answer to FollowerRequested. If a live read finds the
	// root gone, the follower is unclaimed work in the root's partition.
	RootUncached struct{}
	// RootElsewhere is the third: another instance has the root, and is to keep it.
	RootElsewhere struct{}
	// CleanupOver follows the [Returned] of a hook that needs no other try,
	// because it has succeeded or is given up.
	CleanupOver struct {
		// RemoveFinalizer, unless it is nil, is to be sent under the call's permit.
		RemoveFinalizer decision.Patch
	}
	// CallReleased runs Released hooks, where they hold up no other object.
	CallReleased struct {
		Controllers Controllers
		Last        metav1.Object

		owned *ownedObject
	}
)

// Effects that have no answer, and do not block.
type (
	// Wake asks for a [Turn]. Of several that wait, the earliest counts.
	Wake struct {
		After    time.Duration
		Priority Priority
	}
	// Enqueue puts the object into controllers' queues, past their predicates.
	Enqueue struct {
		Controllers Controllers
		After       time.Duration
		Priority    Priority
	}
	// EnqueueFollowers does the same for the object's followers.
	EnqueueFollowers struct{}
	// RootChanged says that the object has appeared or gone, so that its followers may change
	// hands with no drain. Elsewhere says that another environment may have had them.
	RootChanged struct {
		Change          Change
		Gone, Elsewhere bool
	}
	// AwaitCache offers a cheaper way to catch up. If the whole cache has caught
	// up since the partition came, answer [CaughtUp] with the store's copy.
	// If it soon will, give [ViewChanged] then. Otherwise give a [Turn].
	AwaitCache struct {
		CatchUp
		Priority Priority
	}
	// Acquired says that the instance has the object from now on.
	Acquired struct {
		UID types.UID
		// Claimed says that it took a claim to get it.
		Claimed bool
		// SeenClaimed says that an earlier copy had a claim, so that somebody
		// else may have worked on it just now.
		SeenClaimed bool
	}
	// CleanedUp says that a controller has had its last call before the object goes.
	CleanedUp struct{ Controller int }
	// Ended says that the instance no longer has the object, and has made its last calls.
	Ended struct{ Last metav1.Object }
	// Forget says that the name has no object and no work, and needs no [Object].
	Forget struct{}
	// Report tells people of an error. With neither Problem nor GaveUp it is that
	// of a step which will be tried again, and Copy may be nil.
	Report struct {
		Copy metav1.Object
		Err  error
		// Problem is a verdict's. It is reported once for as long as it lasts. Only
		// WriteRefused comes at every try, so that its Event does not expire.
		Problem decision.Problem
		// GaveUp says that a cleanup is given up. Err is its last, and may be nil.
		GaveUp bool
	}
)

// A Question is what a [Decide] asks.
type Question int

const (
	// Next asks for the next step with a copy of the object: see next.go.
	Next Question = iota
	// Preview is [decision.Decide], which starts and stops nothing.
	Preview
	// LastCalls asks whether the last calls for a deleted object may run.
	LastCalls
	// Adopt is LastCalls for an object that was deleted between two owners.
	Adopt
	// Leave drains the object whatever its route.
	Leave
)

// The actions of a [Patch] for an object that has left the author's selectors.
const (
	// Restore gives it its labels back.
	Restore decision.Action = "restore"
	// Disown takes our claim, labels and finalizer off.
	Disown decision.Action = "disown"
)

// A Hook is what a [Call] runs.
type Hook int

const (
	// ReconcileHook is the only one that needs no [Returned].
	ReconcileHook Hook = iota
	FinalizeHook
	DeletedHook
	// NoHook has finished at once. Every Finalize is over, but the finalizer is still there.
	NoHook
)

// A Priority orders work in a queue.
type Priority int

const (
	// Bulk is for objects that come with a list or a partition.
	Bulk Priority = iota
	// Changed is for objects that somebody has just written.
	Changed
	// Held is for objects that the instance has, since others may be waiting for them.
	Held
)

// Operations returns the JSON patch, for every action but [Restore].
func (p Patch) Operations() decision.Patch {
	switch p.Verdict.Action {
	case decision.Unlabel:
		return decision.UnlabelPatch(p.Object)
	case decision.Release:
		return decision.ReleasePatch(p.Object)
	case decision.PutBack:
		return decision.PutBackPatch(p.Object)
	case Disown:
		return decision.DisownPatch(p.Object)
	case decision.StartQuarantine, decision.EndPause:
		var pause string
		if p.Verdict.Pause != nil {
			pause = p.Verdict.Pause.String()
		}
		return decision.AnnotatePatch(p.Object, p.Object.Keys.Pause(), pause)
	default:
		return decision.ClaimPatch(p.Object, p.View)
	}
}

// Undone says what a copy that the patch has returned lacks of it, or returns nil.
func (p Patch) Undone(stored metav1.Object, now lease.Instant) error {
	if p.Verdict.Action != decision.Claim && p.Verdict.Action != decision.Repair {
		return nil
	}
	p.Object.Meta, p.Object.Erasure = stored, nil
	if again := decision.Decide(p.Object, p.View, now); again.Action == decision.Claim || again.Action == decision.Repair {
		return fmt.Errorf("it accepts the patch, and still %s, so a mutating webhook must be dropping keys under envshard.dev", again.Reason)
	}
	return nil
}

func (Decide) isEffect()           {}
func (OpenAccess) isEffect()       {}
func (CloseAccess) isEffect()      {}
func (Read) isEffect()             {}
func (CatchUp) isEffect()          {}
func (Patch) isEffect()            {}
func (Call) isEffect()             {}
func (CleanupOver) isEffect()      {}
func (CallReleased) isEffect()     {}
func (Follow) isEffect()           {}
func (RootUncached) isEffect()     {}
func (RootElsewhere) isEffect()    {}
func (RootChanged) isEffect()      {}
func (EnqueueFollowers) isEffect() {}
func (Wake) isEffect()             {}
func (Enqueue) isEffect()          {}
func (AwaitCache) isEffect()       {}
func (Acquired) isEffect()         {}
func (CleanedUp) isEffect()        {}
func (Ended) isEffect()            {}
func (Forget) isEffect()           {}
func (Report) isEffect()           {}
