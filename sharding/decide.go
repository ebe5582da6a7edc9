package sharding

import (
	"strconv"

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
		loan, _ := ParseReference(o.annotation(o.Keys.Loan))
		v.task = leaseTask{checkKeeper, loan}
	}
	ours, reserver := route.Environment == view.self, view.otherReserver(o)
	v.Reserved = reserver != nil

	switch {
	case state == foreignClaim:
		return v.with(Ignore, "its claim is from another Lease namespace")
	case ours && v.Reserved:
		if reserver.presence != Staffed {
			v.task = leaseTask{endTerm, Reference{Environment: reserver.name}}
		}
		return v.with(Wait, "another environment works on it without a claim, and has yet to let go")
	case state == ourClaim && (ours || route.loan == unknownLoan):
		return v.keepOrRepair(o, view)
	case state == ourClaim:
		return v.with(Release, "it is routed elsewhere")
	case (!ours || state == heldClaim) && o.label(o.Keys.Holder) == view.self:
		return v.with(Unlabel, "its holder label hides it from the other environments")
	case route.loan == unknownLoan:
		return v.with(Wait, "its loan names an unknown keeper")
	case !ours:
		return v.with(Ignore, "it is routed elsewhere")
	case state == heldClaim:
		return v.with(Wait, "another environment has yet to hand it over")
	case state == abandonedClaim:
		v.task = leaseTask{endTerm, Reference{Environment: claim.Environment}}
		return v.with(Wait, "its holder is absent, and its term has yet to be ended")
	case state == unknownClaim, state == malformedClaim:
		v.task = leaseTask{checkTerm, claim}
		return v.with(Wait, "its claim has an unknown term, which may still be in use")
	case route.orphaned:
		return v.with(Claim, "it is terminating, and its environment stayed absent")
	case state == voidClaim:
		return v.with(Claim, "its holder's term has ended")
	default:
		return v.with(Claim, "it is routed here, and nobody has it")
	}
}

// keepOrRepair decides about an object that we have and are to keep.
func (v Verdict) keepOrRepair(o Object, view *View) Verdict {
	switch add, remove := o.finalizerChanges(); {
	case remove:
		return v.with(Repair, "it has a finalizer that is no longer in use")
	case add:
		return v.with(Repair, "its finalizer is missing")
	case !o.labelled(view.self):
		return v.with(Repair, "its labels disagree with its claim")
	default:
		return v.with(Reconcile, "it is ours")
	}
}

// mislabelled reports whether an object of another partition has labels that put
// it into our Partitioned cache instead of its owner's. That happens when somebody
// copies an object, labels and all, under a new name.
func (v *View) mislabelled(o Object) bool {
	if v.owned == (Set{}) {
		return false
	}
	label := o.label(o.Keys.Partition)
	if label == "" {
		return false
	}
	if n, err := strconv.ParseUint(label, 10, 8); err != nil || !v.owned.Has(Partition(n)) {
		return false
	}
	// Another environment may partition in another way, and sees to its own.
	if holder := o.label(o.Keys.Holder); holder != v.self && v.environment(holder).presence == Staffed {
		return false
	}
	_, state := v.classifyClaim(o.annotation(o.Keys.Claim))
	return state != foreignClaim
}

func (v Verdict) with(action Action, reason string) Verdict {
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
	case target.presence != Staffed:
		return AbsentEnvironment
	default:
		return ""
	}
}
