package decision

import (
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// An Erasure is a write that took all of an object's marks at once. That is an accident: the
// author's code does not see them, so its update through a client of its own leaves them out,
// and so does "kubectl replace". A release is told apart by the partition label, which it leaves.
//
// The holder puts the marks back, and goes on working meanwhile. Every other environment that
// saw the marks go leaves the object alone for one lease duration.
type Erasure struct {
	// UID is the object's, and Claim the one that was erased. That is empty if nobody had the object.
	UID   types.UID
	Claim string
	// Lost has the route, the loan and the pause, as far as nobody has set them again.
	Lost map[string]string
	// Taken says that an instance which did not see the marks go has claimed the object since, as
	// one that is just starting does. The holder still puts back what is lost, and so gets it back.
	Taken bool
	// Held says that the instance had the object when it saw the write. Otherwise a list may have
	// hidden from it that the claim which was erased is a later one, of another environment.
	Held bool
	// SeenAt is when the instance saw the write, and Patience is its lease duration.
	SeenAt   lease.Instant
	Patience time.Duration
}

// NextErasure takes two copies of one object that follow each other, and the erasure that
// held for the first. It returns the one that holds for the second, or nil.
// environment and leaseDuration are the instance's own.
func NextErasure(last *Erasure, before, after metav1.Object, k *format.Keys, environment string, leaseDuration time.Duration, now lease.Instant) *Erasure {
	var e Erasure
	switch claim := before.GetAnnotations()[k.Claim]; {
	case last == nil && (k.Erased(before) || !k.Erased(after)):
		return nil
	case last == nil:
		e = Erasure{UID: after.GetUID(), Claim: claim, Lost: before.GetAnnotations(), SeenAt: now, Patience: leaseDuration}
	default:
		e = *last
	}
	e.Lost = maps.Clone(e.Lost)
	if last != nil && erasedAgain(before, after, k) && now.AtLeast(e.SeenAt) < e.Patience {
		maps.Copy(e.Lost, before.GetAnnotations())
	}
	maps.DeleteFunc(e.Lost, func(key, _ string) bool {
		_, set := after.GetAnnotations()[key]
		return set || !k.IsMark(key) || key == k.Claim || key == k.Wake()
	})
	if e.Claim == "" && len(e.Lost) == 0 {
		return nil
	}
	if e.Taken = after.GetAnnotations()[k.Claim] != ""; e.Taken && (len(e.Lost) == 0 || !strings.HasPrefix(e.Claim, environment+"/")) {
		return nil
	}
	if last != nil && last.Taken && !e.Taken {
		return NextErasure(nil, before, after, k, environment, leaseDuration, now)
	}
	return &e
}

// erasedAgain reports whether a write took every mark that an erasure had left, or that was set since.
func erasedAgain(before, after metav1.Object, k *format.Keys) bool {
	marked := func(object metav1.Object) bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(object.GetAnnotations())), k.IsMark)
	}
	return k.Erased(before) && k.Erased(after) && marked(before) && !marked(after)
}

// decideErased returns false once an erasure no longer matters.
func (v *View) decideErased(e *Erasure, now lease.Instant) (Verdict, bool) {
	claim, state := v.classifyClaim(e.Claim)
	verdict := Verdict{Holder: claim.Environment, Route: Route{Environment: claim.Environment}}
	switch {
	case e.Claim == "":
		return Verdict{}.With(PutBack, "a write has erased its marks while nobody had it"), true
	case v.environment(claim.Environment).older:
		return verdict, false
	case e.Taken:
		return verdict.With(PutBack, "a write has erased its marks, and another environment has claimed it"), true
	case state == ourClaim && (e.Held || !v.HasOtherEnvironment()):
		return verdict.With(Claim, "a write has erased its marks"), true
	case (state != voidClaim || v.HasOtherEnvironment()) && now.AtLeast(e.SeenAt) < e.Patience:
		return verdict.With(Wait, "a write has erased its marks, and its holder is about to put them back"), true
	default:
		return verdict.With(PutBack, "a write has erased its marks, and its holder has not put them back"), len(e.Lost) > 0
	}
}

// PutBackPatch restores the route, the loan and the pause of an erased object, and claims nothing.
func PutBackPatch(o Object) Patch {
	return guard(o, o.Keys.Claim).ensureMap(annotationsPath, o.Meta.GetAnnotations()).putBack(o)
}

func (p Patch) putBack(o Object) Patch {
	if o.Erasure != nil {
		for _, key := range slices.Sorted(maps.Keys(o.Erasure.Lost)) {
			p = append(p, PatchOperation{Op: "test", Path: pointer(annotationsPath, key)}).set(annotationsPath, key, o.Erasure.Lost[key])
		}
	}
	return p
}
