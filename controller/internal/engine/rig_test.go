package engine

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/lease"
)

const ourClaim = "prod/term"

var (
	keys    = format.DefaultKeys("op")
	errHook = errors.New("it failed")
)

// The copies of one object that the tables use, and of its successor.
var (
	fresh       = object("old", 1)
	claimed     = object("old", 2, withClaim, withFinalizer)
	edited      = object("old", 3, withClaim, withFinalizer)
	stripped    = object("old", 3, withFinalizer)
	unprotected = object("old", 3, withClaim)
	dying       = object("old", 4, withClaim, withFinalizer, withDeletion)
	dyingLater  = object("old", 5, withClaim, withFinalizer, withDeletion)
	cleanedUp   = object("old", 5, withClaim, withDeletion)
	successor   = object("new", 9)
)

func object(uid types.UID, version int, changes ...func(*metav1.ObjectMeta)) metav1.Object {
	o := &metav1.ObjectMeta{Name: "x", UID: uid, ResourceVersion: strconv.Itoa(version)}
	for _, change := range changes {
		change(o)
	}
	return o
}

func withClaim(o *metav1.ObjectMeta)     { o.Annotations = map[string]string{keys.Claim: ourClaim} }
func withFinalizer(o *metav1.ObjectMeta) { o.Finalizers = []string{keys.Finalizer} }
func withDeletion(o *metav1.ObjectMeta)  { o.DeletionTimestamp = &metav1.Time{} }

// A rig plays the driver and the fence for one machine.
type rig struct {
	Object
	now lease.Instant
	// all has every effect so far, so that an answer can find its question.
	all []Effect
}

// A story is a list of things that happen.
type story []func(*rig)

func (s story) then(more ...func(*rig)) story { return slices.Concat(s, more) }

func newRig() *rig {
	config := &member.Config{
		Environment: "prod", LeaseDuration: 10 * time.Second, DrainTimeout: 5 * time.Second,
		Profile: format.Profile{DefaultEnvironment: "prod", Keys: keys},
	}
	return &rig{Object: NewObject(&Kind{Config: config}, 0)}
}

// play returns the effects of a story, with a bar between those of two steps.
func (r *rig) play(s story) string {
	var steps []string
	for _, happen := range s {
		before := len(r.all)
		happen(r)
		var effects []string
		for _, effect := range r.all[before:] {
			effects = append(effects, describe(effect))
		}
		if len(effects) > 0 {
			steps = append(steps, strings.Join(effects, ", "))
		}
	}
	return strings.Join(steps, " | ")
}

// A sawVersion stands among the effects where the machine took a version that the cache must reach.
type sawVersion struct {
	Effect
	action  decision.Action
	version string
}

func (r *rig) give(event Event) {
	r.ensureProgress().minVersion = ""
	effects := r.Step(event, r.now)
	if saw := (sawVersion{action: decision.CatchUp, version: r.progress.minVersion}); saw.version != "" {
		if patched, ok := event.(Patched); !r.progress.caughtUp {
			saw.action = decision.Release
		} else if ok {
			saw.action = patched.Action
		}
		if at := slices.Index(effects, Effect(OpenAccess{})); at >= 0 {
			effects[at] = saw
		} else if saw.action != decision.Claim {
			effects = slices.Insert(effects, 0, Effect(saw))
		}
	}
	r.all = append(r.all, effects...)
}

func latest[E Effect](r *rig, wanted func(E) bool) E {
	for _, effect := range slices.Backward(r.all) {
		if e, ok := effect.(E); ok && (wanted == nil || wanted(e)) {
			return e
		}
	}
	panic(fmt.Sprintf("the story answers a %T that the machine never gave", *new(E)))
}

func describe(effect Effect) string {
	name := strings.TrimPrefix(fmt.Sprintf("%T", effect), "engine.")
	switch e := effect.(type) {
	case Decide:
		return [...]string{Next: "Next", Preview: "Preview", LastCalls: "LastCalls", Adopt: "Adopt", Leave: "Leave"}[e.Question] + "?"
	case sawVersion:
		return strings.TrimSpace(fmt.Sprintf("Saw %s %s", e.action, e.version))
	case CloseAccess:
		return "LetGo"
	case Read:
		return strings.TrimSpace("Read " + e.AsOf)
	case Patch:
		return fmt.Sprintf("Patch %s", e.Verdict.Action)
	case Call:
		hook := [...]string{ReconcileHook: "Reconcile", FinalizeHook: "Finalize", DeletedHook: "Deleted", NoHook: "nothing"}[e.Hook]
		return fmt.Sprintf("Call %s v%s", hook, e.Copy.GetResourceVersion())
	case CleanupOver:
		if e.RemoveFinalizer != nil {
			return "RemoveFinalizer"
		}
	case CallReleased:
		return fmt.Sprint("CallReleased ", slices.Collect(e.Controllers.Each()))
	case Wake:
		return strings.TrimSuffix(fmt.Sprint("Wake ", e.After), " 0s")
	case Enqueue:
		return strings.TrimSuffix(fmt.Sprint("Enqueue ", slices.Collect(e.Controllers.Each()), " ", e.After), " 0s")
	case Report:
		if e.GaveUp {
			return "GaveUp"
		}
	}
	return name
}

// What the author has written.

func has(controllers ...Hooks) func(*rig) {
	return func(r *rig) {
		for _, hooks := range controllers {
			r.kind.Start(bits.Len64(uint64(r.kind.All)), hooks)
		}
	}
}

func followed(r *rig)                        { r.kind.Followed = true }
func filtered(r *rig)                        { r.kind.Filtered = true }
func restoring(r *rig)                       { r.kind.Filtered, r.kind.RestoreLabels = true, true }
func givesUp(after time.Duration) func(*rig) { return func(r *rig) { r.kind.GiveUpAfter = after } }

// What happens.

func event(e Event) func(*rig)             { return func(r *rig) { r.give(e) } }
func shows(o metav1.Object) func(*rig)     { return event(CacheChanged{Copy: o}) }
func drops(o metav1.Object) func(*rig)     { return event(CacheDropped{Last: o, OurClaim: ourClaim}) }
func after(d time.Duration) func(*rig)     { return func(r *rig) { r.now.Monotonic += d } }
func asks(controller int) func(*rig)       { return func(r *rig) { r.give(Requested{controller, r.cached}) } }
func fails(stale metav1.Object) func(*rig) { return event(Failed{Err: errHook, Stale: stale}) }

func follows(stored metav1.Object) func(*rig) { return event(FollowerRequested{stored}) }

func starts(controller int) func(*rig) {
	return func(r *rig) { r.kind.Start(controller, everyHook); r.give(ControllersChanged{Only(controller)}) }
}

func stops(controller int) func(*rig) {
	return func(r *rig) { r.kind.Stop(controller); r.give(ControllersChanged{}) }
}

var (
	worker     = event(Turn{})
	newView    = event(ViewChanged{})
	routedAway = verdict(decision.Verdict{Action: decision.Wait, Route: decision.Route{Environment: "laptop"}})
)

func says(action decision.Action) func(*rig) {
	return verdict(decision.Verdict{Action: action, Route: decision.Route{Environment: "prod"}})
}

func verdict(v decision.Verdict) func(*rig) {
	return func(r *rig) {
		ask, ok := r.all[len(r.all)-1].(Decide)
		if !ok {
			panic("the story gives a verdict that the machine did not ask for")
		}
		r.give(Decided{Decide: ask, Verdict: v, Object: decision.Object{Meta: ask.Copy, Keys: &keys}, View: &decision.View{}, Epoch: 2})
	}
}

func finds(o metav1.Object, fit Fit) func(*rig) {
	return func(r *rig) { r.give(Found{latest[Read](r, nil), o, fit}) }
}

func catchesUp(o metav1.Object) func(*rig) { return event(CaughtUp{CatchUp{2}, o}) }

func stores(o metav1.Object) func(*rig) {
	return func(r *rig) { r.give(Patched{Action: latest[Patch](r, nil).Verdict.Action, Stored: o}) }
}

func callOf(r *rig, controller int) Call {
	return latest(r, func(c Call) bool { return c.Controller == controller })
}

func returns(controller int, outcome Outcome) func(*rig) {
	return func(r *rig) { r.give(Returned{Call: callOf(r, controller), Outcome: outcome}) }
}

func refusedItsRead(r *rig) {
	r.give(Returned{callOf(r, 0), Hopeless, fmt.Errorf("get: %w", ErrUnclaimed)})
}

func finalizerStays(stale bool) func(*rig) {
	return func(r *rig) { r.give(FinalizerStays{callOf(r, 0), stale}) }
}

func releasedReturns(r *rig) { r.give(ReleasedReturned{latest[CallReleased](r, nil)}) }
