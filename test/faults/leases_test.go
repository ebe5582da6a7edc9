package faults

import (
	"encoding/json"
	"fmt"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/subject"
)

const partitions = 256

func (f *fleet) leases() []coordinationv1.Lease {
	var list coordinationv1.LeaseList
	harness.Must(f.t, f.cluster.Client.List(f.t.Context(), &list, client.InNamespace(f.namespace)))
	return list.Items
}

// leaseNamed takes a name without the operator's: ENV or ENV.ID.
func (f *fleet) leaseNamed(name string) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: subject.Operator + "." + name}}
}

func (r *replica) lease() *coordinationv1.Lease {
	return r.fleet.leaseNamed(r.environment + "." + r.instance().ID)
}

// environment reads the Leases once, so every held one looks live.
func (f *fleet) environment(name string) roster.Environment {
	listed := lease.Event{Type: lease.Listed}
	for _, l := range f.leases() {
		listed.Records = append(listed.Records, lease.RecordOf(&l))
	}
	observed := roster.New(subject.Operator, f.namespace, f.lease)
	observed.Observe(listed, lease.Instant{})
	for _, e := range observed.Environments(lease.Instant{}) {
		if e.Name == name {
			return e
		}
	}
	return roster.Environment{}
}

// instance returns what the Leases say of the replica, or zero if it holds none.
func (r *replica) instance() roster.Instance { return r.in(r.fleet.environment(r.environment)) }

func (r *replica) in(e roster.Environment) roster.Instance {
	if i := slices.IndexFunc(e.Instances, func(i roster.Instance) bool { return i.Version == r.name && i.State == liveness.Live }); i >= 0 {
		return e.Instances[i]
	}
	return roster.Instance{}
}

func (f *fleet) identities() (ids []string) {
	for _, r := range f.running("") {
		ids = append(ids, r.instance().ID)
	}
	return ids
}

// balanced says why the running processes do not have everything, and a share each.
// The shares need not be even in number, because they go by load.
func (f *fleet) balanced() error {
	environments, total := map[string]roster.Environment{}, map[string]int{}
	for _, r := range f.running("") {
		if _, read := environments[r.environment]; !read {
			environments[r.environment] = f.environment(r.environment)
		}
		i := r.in(environments[r.environment])
		if i.Role != format.Working || i.Partitions.Len() == 0 {
			return fmt.Errorf("%s has the role %q and %d partitions", r.name, i.Role, i.Partitions.Len())
		}
		total[r.environment] += i.Partitions.Len()
	}
	for name, count := range total {
		if count != partitions {
			return fmt.Errorf("the running processes of %s have %d partitions", name, count)
		}
	}
	return nil
}

func (f *fleet) awaitBalance() {
	f.t.Helper()
	f.await("a share for each", f.balanced)
}

// keepIdentities returns a check that nobody has lost a Lease since.
func (f *fleet) keepIdentities() (check func()) {
	before := f.identities()
	return func() {
		f.t.Helper()
		if after := f.identities(); !slices.Equal(before, after) {
			f.t.Errorf("the identities were %v and are %v", before, after)
		}
	}
}

// freeing returns the write that released or revoked the Lease of that name.
func (f *fleet) freeing(name string) sandbox.Request {
	f.t.Helper()
	frees := func(request sandbox.Request) bool {
		var l coordinationv1.Lease
		return json.Unmarshal(request.Response, &l) == nil && lease.RecordOf(&l).Holder == ""
	}
	return f.cluster.ExpectWrites(f.t, sandbox.Filter{Namespace: f.namespace, Name: name, Verb: "update", Succeeded: true, Where: frees}, 1)[0]
}

func (f *fleet) deleteAllLeases() {
	harness.Must(f.t, f.cluster.Client.DeleteAllOf(f.t.Context(), &coordinationv1.Lease{}, client.InNamespace(f.namespace)))
}
