package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// An Operator is what the Leases of one name in one namespace say. Anybody can
// have written them: see [Operator.Trust].
type Operator struct {
	Name, LeaseNamespace string
	// Named says that the user named the Lease namespace.
	Named bool
	// Environments are those that had a Lease when the operator was found.
	Environments []string
	// Profile has the keys of the default environment, and the kinds of all, former ones too.
	format.Profile
}

func (o Operator) String() string { return o.Name + " in " + o.LeaseNamespace }

// Operators finds operators by their Leases, sorted by name. An empty name or
// Lease namespace stands for any.
func (c *Connection) Operators(ctx context.Context, name, leaseNamespace string) ([]Operator, error) {
	type key struct{ name, namespace string }
	records := map[key][]lease.Record{}
	options := metav1.ListOptions{LabelSelector: lease.GroupLabel, Limit: pageSize}
	if name != "" {
		options.LabelSelector += "=" + name
	}
	for more := true; more; more = options.Continue != "" {
		ctx, cancel := context.WithTimeout(ctx, c.timeout)
		page, err := c.leases.Leases(leaseNamespace).List(ctx, options)
		cancel()
		switch {
		case apierrors.IsForbidden(err) && leaseNamespace == "":
			return nil, fmt.Errorf("cannot look for operators in every namespace: %w. Say where the Leases are with --lease-namespace", err)
		case err != nil:
			return nil, Failure("list Leases", err)
		}
		for i, item := range page.Items {
			k := key{item.Labels[lease.GroupLabel], item.Namespace}
			records[k] = append(records[k], lease.RecordOf(&page.Items[i]))
		}
		options.Continue = page.Continue
	}

	var operators []Operator
	for _, k := range slices.SortedFunc(maps.Keys(records), func(a, b key) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.namespace, b.namespace))
	}) {
		roster := roster.New(k.name, k.namespace, DefaultLeaseDuration)
		roster.Observe(lease.Event{Type: lease.Listed, Records: records[k]}, lease.Instant{})
		if environments := roster.Environments(lease.Instant{}); len(environments) > 0 && isName(k.name) {
			operator := Operator{Name: k.name, LeaseNamespace: k.namespace, Named: leaseNamespace != "", Profile: mergeProfiles(k.name, environments)}
			for _, e := range environments {
				operator.Environments = append(operator.Environments, e.Name)
			}
			operators = append(operators, operator)
		}
	}
	return operators, nil
}

// mergeProfiles makes one profile of those of an operator's environments,
// which may run different builds. It drops what could not be a real one's.
func mergeProfiles(operator string, environments []roster.Environment) format.Profile {
	environments = slices.DeleteFunc(slices.Clone(environments), func(e roster.Environment) bool {
		return !isName(e.Profile.DefaultEnvironment)
	})
	// The default environment speaks first, and of two that both claim to be
	// it, the one with more instances.
	weight := func(e roster.Environment) int {
		if e.Name != e.Profile.DefaultEnvironment {
			return -1
		}
		return len(e.Instances)
	}
	slices.SortStableFunc(environments, func(a, b roster.Environment) int { return cmp.Compare(weight(b), weight(a)) })

	// Only the route and the finalizers can be configured. A Lease that could
	// choose the claim's key could choose its own witness.
	merged := format.Profile{Keys: format.DefaultKeys(operator)}
	for i, e := range environments {
		p := e.Profile
		if i == 0 {
			merged.DefaultEnvironment, merged.ByNamespace, merged.OrphanGraceSeconds = p.DefaultEnvironment, p.ByNamespace, p.OrphanGraceSeconds
			if isKey(p.Keys.Route) {
				merged.Keys.Route = p.Keys.Route
			}
			if isKey(p.Keys.Finalizer) {
				merged.Keys.Finalizer = p.Keys.Finalizer
			}
		}
		for _, name := range append([]string{p.Keys.Finalizer}, p.Keys.FormerFinalizers...) {
			if isKey(name) && !merged.Keys.OwnsFinalizer(name) {
				merged.Keys.FormerFinalizers = append(merged.Keys.FormerFinalizers, name)
			}
		}
		if merged.Controllers == nil {
			merged.Controllers = slices.DeleteFunc(slices.Clone(p.Controllers), func(c format.Controller) bool {
				return (c.Kind != format.Kind{} && !isKind(c.Kind)) || (c.Placement == format.ByRoot && !isKind(c.Root))
			})
		}
		for _, kind := range slices.Concat(p.Kinds, p.FormerKinds) {
			if _, known := FindKind(merged.Kinds, kind); isKind(kind) && !known {
				merged.Kinds = append(merged.Kinds, kind)
			}
		}
	}
	return merged
}

func isName(s string) bool { return len(validation.IsDNS1123Label(s)) == 0 }
func isKey(s string) bool  { return len(validation.IsQualifiedName(s)) == 0 }

// isKind keeps slashes out of request paths, and wildcards out of Roles.
func isKind(k format.Kind) bool {
	return isName(k.Resource) && isName(k.Version) && isKey(k.Kind) && (k.Group == "" || len(validation.IsDNS1123Subdomain(k.Group)) == 0)
}

// Unclaimed returns the controller of a kind whose objects carry no claim, if the operator has one.
func (o Operator) Unclaimed(kind format.Kind) (format.Controller, bool) {
	for _, c := range o.Controllers {
		if (c.Placement == format.ByRoot || c.Placement == format.ByPartition) && Resource(c.Kind) == Resource(kind) {
			return c, true
		}
	}
	return format.Controller{}, false
}

// Subject returns an object as the library's decisions and patches take it.
func (o Operator) Subject(object Object) decision.Object {
	kind, _ := FindKind(o.Kinds, object.Kind)
	keys := &o.Keys
	if !kind.Finalized {
		keys = keys.WithoutFinalize()
	}
	return decision.Object{
		Meta: &object.ObjectMeta, Kind: metav1.GroupKind{Group: kind.Group, Kind: kind.Kind}, Keys: keys, Finalized: kind.Finalized,
		Partition: format.PartitionOf(object.Namespace, object.Name, o.ByNamespace),
	}
}

// Claimed reports whether the object's claim was made from the operator's
// Lease namespace.
func (o Operator) Claimed(object Object) bool {
	claim, ok := format.ParseReference(object.Annotations[o.Keys.Claim])
	return ok && claim.MadeIn(o.LeaseNamespace)
}

// Trust says why the objects must not be written on the word of this
// operator's Leases, or returns nil. Anybody may create a Lease in a namespace
// of their own, so either the user or each object has to vouch for it.
func (o Operator) Trust(objects ...Object) error {
	for _, object := range objects {
		if !o.Named && !o.Claimed(object) {
			return o.Distrust(object.String() + " has no claim")
		}
	}
	return nil
}

// Distrust is the error for Leases that nothing vouches for. lack says which claim is missing.
func (o Operator) Distrust(lack string) error {
	return fmt.Errorf("%s from the Leases in %q, and anybody may create a Lease. If that is where %s keeps them, add --lease-namespace %s",
		lack, o.LeaseNamespace, o.Name, o.LeaseNamespace)
}

// Reconciles reports whether the operator has a sharded controller of a kind, with claims or without.
func (o Operator) Reconciles(kind format.Kind) bool {
	_, claimed := FindKind(o.Kinds, kind)
	_, unclaimed := o.Unclaimed(kind)
	return claimed || unclaimed
}

// Equal reports whether two are the same operator, with the same kinds and settings.
func (o Operator) Equal(other Operator) bool {
	return o.String() == other.String() && reflect.DeepEqual(o.Profile, other.Profile)
}
