package sharding

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/lease"
)

// This file stores the canary, and says which objects are its.

// A Canary is an environment that asks for a percentage of the objects that have no route,
// with the rollout that decides on that percentage. It is stored in a Lease of its own.
type Canary = rollout.Canary

// A canaryRecord is the data of that Lease.
type canaryRecord struct {
	Format int `json:"format"`
	Canary
	// ScopedPercent takes the place of Percent if the plan has a scope. A release that
	// knows no scope then sees 0, and not a percentage of every object.
	ScopedPercent int `json:"scopedPercent,omitempty"`
}

func (r canaryRecord) formatVersion() int { return r.Format }

func (r canaryRecord) validate() error {
	for _, percent := range []int{r.Percent, r.ScopedPercent} {
		if percent < 0 || percent > 100 {
			return fmt.Errorf("the percentage %d is not from 0 to 100", percent)
		}
	}
	if r.Environment == "" {
		return errors.New(`it has no "environment"`)
	}
	if _, err := ParseName(r.Environment); err != nil {
		return err
	}
	if r.Percent > 0 && r.Plan.Scope != (rollout.Scope{}) {
		return errors.New(`a plan with a namespace or a selector takes "scopedPercent" in place of "percent"`)
	}
	return r.Plan.Validate()
}

// canaryLease has more dots than an instance's Lease, so that it cannot be taken for one.
func canaryLease(operator string) string { return operator + ".canary.envshard.dev" }

// A storedCanary is what a [Roster] knows of the canary's Lease.
type storedCanary struct {
	// lease is zero while the Lease does not exist, and Canary also while it is unreadable.
	lease lease.Record
	Canary
	// scope matches that of the plan. It is nil if there is none.
	scope      *scopeMatcher
	unreadable error
}

func readCanary(record lease.Record) storedCanary {
	decoded, err := decode[canaryRecord](record.Data)
	stored := storedCanary{lease: record, Canary: decoded.Canary, unreadable: err}
	stored.Environment, _ = ParseName(stored.Environment) // People write this one by hand.
	// No manifest sets the holder, so it stays when one is applied again.
	stored.Rejected = record.Holder
	if scope := stored.Plan.Scope; scope != (rollout.Scope{}) {
		stored.Percent, stored.scope = decoded.ScopedPercent, stored.scope.update([]LoanScope{{Namespace: scope.Namespace, Selector: scope.Selector}})
	}
	return stored
}

// Canary returns the canary that is asked for. It is zero if there is none, or with an error.
func (r *Roster) Canary() (Canary, error) {
	if err := r.canary.unreadable; err != nil {
		return Canary{}, fmt.Errorf("cannot read the Lease %s: %w", r.canary.lease.Name, err)
	}
	return r.canary.Canary, nil
}

// SetCanary returns the write that replaces what [Roster.Canary] returns.
func (r *Roster) SetCanary(canary Canary) (lease.Request, error) {
	record, next := canaryRecord{Format: format, Canary: canary}, r.canary.lease
	if canary.Plan.Scope != (rollout.Scope{}) {
		record.Percent, record.ScopedPercent = 0, canary.Percent
	}
	if err := record.validate(); err != nil {
		return lease.Request{}, err
	}
	next.Name, next.Holder, next.Data = canaryLease(r.operator), canary.Rejected, encode(record)
	return lease.Request{Record: next}, nil
}

// A canaryView is the stored canary, and how much of it is in effect. Its zero value picks no object.
type canaryView struct {
	storedCanary
	// eligible says that the canary could have objects. If so, percent is the stored one.
	eligible bool
	percent  int
	// byNamespace keeps a namespace whole, as the canary's way to partition promises.
	byNamespace bool
	// kinds are those that the canary reconciles, and theirs the default's. It gets only
	// the kinds that both have: nobody could take back an object of a kind that it has added.
	kinds, theirs []Kind
}

// canaryInEffect picks no object unless every instance of both environments would pick
// the same ones. Otherwise one would let go of an object that the other does not claim.
func (r *Roster) canaryInEffect(defaultEnvironment string, now lease.Instant) canaryView {
	view := canaryView{storedCanary: r.canary}
	e := r.environment(view.Environment)
	if !view.Active() || e == nil || e.name == defaultEnvironment || e.presence(now) != Staffed {
		return view
	}
	d := r.environment(defaultEnvironment)
	tooOld := func(i *instance) bool { return i.atWork(now) && !slices.Contains(i.record.Can, rollouts) }
	if slices.ContainsFunc(e.instances, tooOld) || (d != nil && slices.ContainsFunc(d.instances, tooOld)) {
		// The release before this one knows neither scopes nor builds. It sees a canary with a scope at 0.
		view.eligible = view.scope == nil
	} else {
		view.eligible = !slices.ContainsFunc(e.instances, func(i *instance) bool { return i.atWork(now) && !view.Admits(i.record.build()) })
	}
	if view.eligible {
		view.percent, view.byNamespace, view.kinds, view.theirs = view.Percent, e.record.Profile.ByNamespace, e.record.Profile.Kinds, e.record.Profile.Kinds
		if d != nil {
			view.theirs = d.record.Profile.Kinds
		}
	}
	return view
}

func (c *canaryView) equal(other *canaryView) bool {
	return c.lease.Version == other.lease.Version && c.eligible == other.eligible && c.byNamespace == other.byNamespace &&
		slices.Equal(c.kinds, other.kinds) && slices.Equal(c.theirs, other.theirs)
}

// picks reports whether an object that has no route is the canary's. Each has a fixed rank
// from 0 to 99, so a higher percentage only adds objects. The rank is from the upper half
// of the hash whose lowest byte is the partition, so the canary's replicas get even shares.
func (c *canaryView) picks(o Object, defaultEnvironment string) bool {
	if c.percent == 0 {
		return false
	}
	var digest xxhash.Digest
	digest.Reset()
	namespace := o.Meta.GetNamespace()
	_, _ = digest.WriteString(namespace)
	if !c.byNamespace || namespace == "" {
		_, _ = digest.WriteString("/")
		_, _ = digest.WriteString(o.Meta.GetName())
	}
	if int(digest.Sum64()>>32%100) >= c.percent || (c.scope != nil && !c.scope.matches(o)) {
		return false
	}
	// An object that is known to crash its owner would condemn any canary.
	if pause, _ := ParsePause(o.annotation(o.Keys.Pause())); pause.Quarantine.Environment == defaultEnvironment {
		return false
	}
	same := func(k Kind) bool { return k.Group == o.Kind.Group && k.Kind == o.Kind.Kind }
	return o.Kind == metav1.GroupKind{} || (slices.ContainsFunc(c.kinds, same) && slices.ContainsFunc(c.theirs, same))
}

// Canary returns the canary that gets objects now. It is zero while the one that is asked for
// has no working instance, runs another build, or meets an instance that is too old for it.
func (v *View) Canary() Canary {
	if v.canary.percent == 0 {
		return Canary{}
	}
	return v.canary.Canary
}

// Rollout returns the canary that is asked for, in effect or not, and the version of its Lease.
func (v *View) Rollout() (_ Canary, version string) { return v.canary.Canary, v.canary.lease.Version }

// AtPercent returns the view as it would be if the canary had another percentage.
func (v *View) AtPercent(percent int) *View {
	other := *v
	if other.canary.eligible {
		other.canary.percent = percent
	}
	return &other
}
