package engine

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// A State says where an object stands in this instance.
type State uint8

// In these the instance does not have the object.
const (
	// Unowned is somebody else's or nobody's. If it is to be ours, the claim or
	// the catch-up is under way.
	Unowned State = iota
	// Stray is outside the author's selectors, and may still carry our marks.
	Stray
	// Vanished has left the cache between two owners. If it was deleted, its
	// last calls may fall to us.
	Vanished
)

// In these it does.
const (
	// Owned is reconciled whenever a controller asks.
	Owned State = iota + Vanished + 1
	// Draining is to go elsewhere, once its reconciles have ended.
	Draining
	// Missing has left the cache. Only a live read can say why.
	Missing
	// Deleted is gone, and its controllers are getting their last calls. A new
	// object of the same name waits for that.
	Deleted
	// Releasing has no more reconciles, and its Released hooks are running.
	Releasing
)

func (s State) String() string {
	return [...]string{"Unowned", "Stray", "Vanished", "Owned", "Draining", "Missing", "Deleted", "Releasing"}[s]
}

// An Object is the state machine of one name. It outlives a deletion only for as
// long as that leaves work to do. It is not safe for concurrent use.
//
// There is one for every cached object, so what few of them need is behind a pointer.
type Object struct {
	kind      *Kind
	Partition format.Partition
	state     State

	turn turn
	// requests counts those of this turn, and failures the turns in a row that failed.
	requests, failures uint8
	// refusals counts the patches that were not stored since the object last needed none.
	refusals uint8
	// urgent says that somebody wrote the object, and no verdict has dealt with that yet.
	urgent bool
	// claimsSeen is the most that any copy of the cached object has shown. A claim
	// proves that a controller wanted it, if only in another instance.
	claimsSeen claimsSeen
	// claimSent says that a claim of ours may have been stored since the instance last had the object.
	claimSent bool
	// actedInEpoch is the last epoch of the partition in which we read or wrote the
	// object as its owner. From then on another environment may have had it, so
	// it is no longer enough that the cache has caught up with the partition.
	actedInEpoch uint32
	// asked has the controllers whose sources have asked for this name. An object
	// that every predicate turns away is never claimed.
	asked Controllers

	// cached is the copy of the last CacheChanged, and nil after a CacheDropped.
	cached metav1.Object
	// terminatingSince is when the cache first showed a deletionTimestamp. It is nil until then.
	terminatingSince *lease.Instant
	// progress is nil while the partition is another instance's. In a full cache that is so for most objects.
	progress *progress
	// Invariant: owned is nil exactly in the states before Owned.
	owned *ownedObject
	// handover lasts from when the object is routed elsewhere until it is ours again.
	handover *handover
	// Invariant: dropped is set in Vanished, may be in Releasing, and else is nil.
	dropped *dropped
	// erasure is nil unless the object has just lost all its marks.
	erasure *decision.Erasure
	// lookBack is nil unless the object may have had marks just before the cache had it.
	lookBack *lookBack
	// refused is the version of the last copy whose patch the server turned down as stale.
	refused string
	// problem is the one that was last reported, until it is over.
	problem *Problem
}

type claimsSeen uint8

const (
	noClaim claimsSeen = iota
	// claimJustSent is our own, when the watch shows it before its reply has come.
	claimJustSent
	// earlierClaim may have let somebody else work on the object.
	earlierClaim
)

// An ownedObject lasts from when the instance gets an object until it lets go.
type ownedObject struct {
	// last is the last known state. Invariant: its uid never changes.
	last metav1.Object
	// claim is the one under which we have the object.
	claim string
	// since is when the instance got it or, in Releasing, when its hooks did.
	since lease.Instant
	// due has the controllers that need a call for which no source may ask again.
	due Controllers
	// followersDue says that the object's followers need that too.
	followersDue bool
	// called says that the author's code has run since the last patch.
	called bool
	// freed says that the finalizer is off or on its way off, whatever the cache shows.
	freed bool
	// unfinalized has those whose Finalize must succeed before the object goes.
	unfinalized Controllers
	// owedLastCall has those that have had neither Deleted nor Released.
	owedLastCall Controllers
	// failingSince has the start of each controller's run of failed cleanups.
	failingSince map[int]lease.Instant
	repairs      Budget
}

// A handover is the object's way from this environment to another.
type handover struct {
	began lease.Instant
	// released is the version that the removal of our claim made, if there was one.
	released string
}

// dropped is what is known of an object that left the cache while nobody reconciled it here.
type dropped struct {
	CacheDropped
	// version is that of the last copy in the cache. Last has the event's own.
	version string
}

// A Problem is something about an object that people should know.
type Problem struct {
	Reason decision.Problem
	Route  string
	// Wanted is the environment whose absence is the problem, if that is it.
	Wanted string
}

// NewObject returns the machine of a name of which nothing is known yet.
func NewObject(kind *Kind, partition format.Partition) Object {
	return Object{kind: kind, Partition: partition}
}

// State returns the object's state.
func (o *Object) State() State { return o.state }

// Cached returns the last copy that the cache showed, or nil.
func (o *Object) Cached() metav1.Object { return o.cached }

// Held returns the last known state of the object that the instance has, or nil.
func (o *Object) Held() metav1.Object {
	if o.owned == nil {
		return nil
	}
	return o.owned.last
}

// Problem returns what is wrong with the object, or nil.
func (o *Object) Problem() *Problem {
	if o.refusals >= lastingRefusals {
		return &Problem{Reason: decision.WriteRefused}
	}
	return o.problem
}

// Wanted reports whether some controller would reconcile the object. One that every
// predicate turns away is never claimed, so nobody should wait for its claim.
func (o *Object) Wanted() bool { return o.asked != 0 || o.claimsSeen != noClaim }
