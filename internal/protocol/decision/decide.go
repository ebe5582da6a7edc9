package decision

import (
	"strconv"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// Decide says what an instance must do about one object. It does no I/O.
func Decide(o Object, view *View, now lease.Instant) Verdict {
	if !view.owned.Has(o.Partition) {
		if view.mislabelled(o) {
			return Verdict{Action: Unlabel, Reason: "its partition label hides it from the instance that has its partition"}
		}
		return Verdict{Action: Ignore, Reason: "another instance has its partition"}
	}
	if o.Erasure != nil {
		if v, decided := view.decideErased(o.Erasure, now); decided {
			return v
		}
	}
	route := view.Resolve(o, now)
	claim, state := view.classifyClaim(o.annotation(o.Keys.Claim))
	v := Verdict{Route: route, Holder: claim.Environment, Problem: view.problem(route, state)}
	if route.loan == unknownLoan {
		loan, _ := format.ParseReference(o.annotation(o.Keys.Loan))
		v.Task = Task{CheckKeeper, loan}
	}
	ours, reserver := route.Environment == view.self, view.otherReserver(o)
	v.Reserved = reserver != nil

	switch {
	case state == foreignClaim:
		return v.With(Ignore, "its claim is from another Lease namespace")
	case ours && v.Reserved:
		if reserver.presence != roster.Running {
			v.Task = Task{EndTerm, format.Reference{Environment: reserver.name}}
		}
		return v.With(Wait, "another environment works on it without a claim, and has yet to let go")
	case state == ourClaim && (ours || route.loan == unknownLoan):
		return v.keepOrRepair(o, view)
	case state == ourClaim:
		return v.With(Release, "it is routed elsewhere")
	case (!ours || state == heldClaim) && o.label(o.Keys.Holder) == view.self:
		return v.With(Unlabel, "its holder label hides it from the other environments")
	case route.loan == unknownLoan:
		return v.With(Wait, "its loan names an unknown keeper")
	case !ours:
		return v.With(Ignore, "it is routed elsewhere")
	case state == heldClaim:
		return v.With(Wait, "another environment has yet to hand it over")
	case state == abandonedClaim:
		v.Task = Task{EndTerm, format.Reference{Environment: claim.Environment}}
		return v.With(Wait, "its holder is absent, and its term has yet to be ended")
	case state == unknownClaim, state == malformedClaim:
		v.Task = Task{checkTerm, claim}
		return v.With(Wait, "its claim has an unknown term, which may still be in use")
	case route.orphaned:
		return v.With(Claim, "it is terminating, and its environment stayed absent")
	case state == voidClaim:
		return v.With(Claim, "its holder's term has ended")
	default:
		return v.With(Claim, "it is routed here, and nobody has it")
	}
}

// keepOrRepair decides about an object that we have and are to keep.
func (v Verdict) keepOrRepair(o Object, view *View) Verdict {
	switch add, remove := o.FinalizerChanges(); {
	case remove:
		return v.With(Repair, "it has a finalizer that is no longer in use")
	case add:
		return v.With(Repair, "its finalizer is missing")
	case !o.labelled(view.self):
		return v.With(Repair, "its labels disagree with its claim")
	default:
		return v.With(Reconcile, "it is ours")
	}
}

// mislabelled reports whether an object of another partition has labels that put
// it into our Partitioned cache instead of its owner's. That happens when somebody
// copies an object, labels and all, under a new name.
func (v *View) mislabelled(o Object) bool {
	if v.owned == (format.Set{}) {
		return false
	}
	label := o.label(o.Keys.Partition)
	if label == "" {
		return false
	}
	if n, err := strconv.ParseUint(label, 10, 8); err != nil || !v.owned.Has(format.Partition(n)) {
		return false
	}
	// Another environment may partition in another way, and sees to its own.
	if holder := o.label(o.Keys.Holder); holder != v.self && v.environment(holder).presence == roster.Running {
		return false
	}
	_, state := v.classifyClaim(o.annotation(o.Keys.Claim))
	return state != foreignClaim
}

// With returns the verdict with another action and reason.
func (v Verdict) With(action Action, reason string) Verdict {
	v.Action, v.Reason = action, reason
	return v
}

func (v *View) problem(route Route, claim claimState) Problem {
	target := v.environment(route.Environment)
	switch {
	case claim == foreignClaim:
		return ForeignClaim
	case route.unreadable:
		return UnreadableRoute
	case claim == malformedClaim:
		return MalformedClaim
	case route.loan == unknownLoan:
		return ""
	case target.name == "":
		return UnknownEnvironment
	case target.presence != roster.Running:
		return AbsentEnvironment
	default:
		return ""
	}
}
