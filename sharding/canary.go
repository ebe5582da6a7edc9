package sharding

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/lease"
)

// A Canary is an environment that asks for a percentage of the objects that have no route.
// An operator has at most one. It is stored in a Lease of its own, which instances only read.
type Canary struct {
	Environment string `json:"environment"`
	Percent     int    `json:"percent"`
	// Before is what a rollout compares the canary with. Instances ignore it.
	Before Baseline `json:"before,omitzero"`
}

// A Baseline is how the default environment did while it had all the objects. It is stored
// because it cannot be measured later: a broken or busy object takes its figures with it.
type Baseline struct {
	Objects int `json:"objects"`
	Failing int `json:"failing,omitempty"`
	Wars    int `json:"wars,omitempty"`
	// Writes is for one second.
	Writes float64 `json:"writes,omitempty"`
}

// A canaryRecord is the data of that Lease.
type canaryRecord struct {
	Format int `json:"format"`
	Canary
}

func (r canaryRecord) formatVersion() int { return r.Format }

func (r canaryRecord) validate() error {
	if r.Percent < 0 || r.Percent > 100 {
		return fmt.Errorf("the percentage %d is not from 0 to 100", r.Percent)
	}
	if r.Environment == "" {
		return errors.New(`it has no "environment"`)
	}
	_, err := ParseName(r.Environment)
	return err
}

// canaryLease has more dots than an instance's Lease, so the first release passes it over.
func canaryLease(operator string) string { return operator + ".canary.envshard.dev" }

// A storedCanary is what a [Roster] knows of the canary's Lease.
type storedCanary struct {
	// lease is zero while the Lease does not exist, and Canary also while it is unreadable.
	lease lease.Record
	Canary
	unreadable error
}

func readCanary(record lease.Record) storedCanary {
	decoded, err := decode[canaryRecord](record.Data)
	decoded.Environment, _ = ParseName(decoded.Environment) // People write this one by hand.
	return storedCanary{record, decoded.Canary, err}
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
	record, next := canaryRecord{format, canary}, r.canary.lease
	if err := record.validate(); err != nil {
		return lease.Request{}, err
	}
	next.Name, next.Data = canaryLease(r.operator), encode(record)
	return lease.Request{Record: next}, nil
}

// A canaryView is the canary that is in effect. Its zero value picks no object.
type canaryView struct {
	Canary
	// byNamespace keeps a namespace whole, as the canary's way to partition promises.
	byNamespace bool
	// kinds are those that the canary reconciles, and theirs the default's. It gets only
	// the kinds that both have: nobody could take back an object of a kind that it has added.
	kinds, theirs []Kind
}

// canaryInEffect is zero unless both environments would move the objects. An instance
// of the first release would not claim one that was let go for it.
func (r *Roster) canaryInEffect(defaultEnvironment string, now lease.Instant) canaryView {
	asked := r.canary.Canary
	e := r.environment(asked.Environment)
	if asked.Percent == 0 || e == nil || e.name == defaultEnvironment || e.presence(now) != Staffed {
		return canaryView{}
	}
	tooOld := func(i *instance) bool {
		return (i.record.Role == Working || i.record.Role == Leaving) && i.State(now) == lease.Live && !slices.Contains(i.record.Can, canaries)
	}
	view := canaryView{asked, e.record.Profile.ByNamespace, e.record.Profile.Kinds, e.record.Profile.Kinds}
	d := r.environment(defaultEnvironment)
	if slices.ContainsFunc(e.instances, tooOld) || (d != nil && slices.ContainsFunc(d.instances, tooOld)) {
		return canaryView{}
	} else if d != nil {
		view.theirs = d.record.Profile.Kinds
	}
	return view
}

func (c *canaryView) equal(other *canaryView) bool {
	return c.Canary == other.Canary && c.byNamespace == other.byNamespace && slices.Equal(c.kinds, other.kinds) && slices.Equal(c.theirs, other.theirs)
}

// picks reports whether an object that has no route is the canary's. Each has a fixed rank
// from 0 to 99, so a higher percentage only adds objects. The rank is from the upper half
// of the hash whose lowest byte is the partition, so the canary's replicas get even shares.
func (c *canaryView) picks(o Object, defaultEnvironment string) bool {
	if c.Percent == 0 {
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
	if int(digest.Sum64()>>32%100) >= c.Percent {
		return false
	}
	// An object that is known to crash its owner would condemn any canary.
	if pause, _ := ParsePause(o.annotation(o.Keys.Pause())); pause.Quarantine.Environment == defaultEnvironment {
		return false
	}
	same := func(k Kind) bool { return k.Group == o.Kind.Group && k.Kind == o.Kind.Kind }
	return o.Kind == metav1.GroupKind{} || (slices.ContainsFunc(c.kinds, same) && slices.ContainsFunc(c.theirs, same))
}

// Canary returns the canary that gets objects now. It is zero while the one that is asked
// for has no working instance, or an instance of it or of the default environment is too old.
func (v *View) Canary() Canary { return v.canary.Canary }
