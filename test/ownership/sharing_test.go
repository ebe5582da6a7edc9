package ownership

import (
	"bytes"
	"context"
	"flag"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

var idle = flag.Duration("idle", 5*time.Second, "how long to watch for writes while nothing changes")

func shortLease(p *plan) { p.options.LeaseDuration = 15 * time.Second }

// awaitSpread waits until each object's last reconcile was by one of the
// instances, and all of them have some.
func (o *operator) awaitSpread(objects []client.Object, ids ...string) {
	o.t.Helper()
	harness.Eventually(o.t, "the objects are spread", func() error {
		var owners []string
		for _, object := range objects {
			calls := o.of(object, reconciled)
			if len(calls) == 0 {
				return harness.Expect(false, "%s was never reconciled", object.GetName())
			}
			owners = append(owners, calls[len(calls)-1].instance)
		}
		slices.Sort(owners)
		owners = slices.Compact(owners)
		return harness.Expect(slices.Equal(owners, ids), "the owners are %v", owners)
	})
}

func TestAFirstClaimIsOneWriteAndThenNobodyWrites(t *testing.T) {
	o := newOperator(t)
	o.start("prod-1")
	o.start("prod-2")
	o.start("laptop")
	writes := o.writes()
	ours, theirs := o.createMany("ours", "", 20), o.createMany("theirs", "laptop", 5)
	o.await(reconciled, "prod", ours...)
	o.await(reconciled, "laptop", theirs...)
	cluster.ExpectQuiet(t, o.writes(), *idle)
	cluster.ExpectWrites(t, writes, 25)
	o.awaitState(ours[0], "prod", o.keys.Finalizer)
	o.awaitState(theirs[0], "laptop", o.keys.Finalizer)
}

func TestReplicasJoinLeaveAndDieWithNoObjectWrite(t *testing.T) {
	o := newOperator(t)
	objects := o.createMany("w", "", 80)
	claims := o.writes()
	first := o.start("prod-1")
	o.awaitSpread(objects, "prod-1")
	cluster.ExpectWrites(t, claims, len(objects))

	writes := o.writes()
	o.start("prod-2")
	doomed := o.start("prod-3", shortLease)
	o.awaitSpread(objects, "prod-1", "prod-2", "prod-3")
	leases := sandbox.Filter{Resource: "leases", Namespace: o.name, Since: time.Now()}
	first.stop()
	o.awaitSpread(objects, "prod-2", "prod-3")
	if o.countLogs("revoked") > 0 {
		t.Errorf("a Lease had to be revoked after an orderly stop: %v", cluster.Writes(t, leases))
	}
	doomed.cut.Store(true)
	o.awaitSpread(objects, "prod-2")
	cluster.ExpectWrites(t, writes, 0)

	harness.Eventually(t, "the Leases of the other two are removed", func() error {
		var list coordinationv1.LeaseList
		harness.Must(t, cluster.Client.List(t.Context(), &list, client.InNamespace(o.name)))
		return harness.Expect(len(list.Items) == 2, "there are %d Leases", len(list.Items))
	})
}

func TestWorkStopsBeforeTheLeaseIsReleased(t *testing.T) {
	o := newOperator(t, func(p *plan) { p.options.DrainTimeout = time.Second })
	stopped := make(chan time.Time, 1)
	o.onCall(func(ctx context.Context, c call) error {
		if c.hook == reconciled && c.instance == "prod-1" {
			<-ctx.Done()
			stopped <- time.Now()
		}
		return nil
	})
	slow := o.start("prod-1")
	object := o.create("slow", "")
	o.await(reconciled, "prod-1", object)
	slow.stop()

	release := cluster.ExpectWrites(t, sandbox.Filter{Resource: "leases", Namespace: o.name, Succeeded: true, Where: func(r sandbox.Request) bool {
		return bytes.Contains(r.Body, []byte(`"holderIdentity":""`))
	}}, 1)[0]
	if at := <-stopped; release.Received.Before(at) {
		t.Errorf("the Lease was released at %v, and the reconcile ran until %v", release.Received, at)
	}
	o.expectCalls(released, 1, object)
}

func TestABuiltInKindAndAClusterScopedOne(t *testing.T) {
	for resource, example := range map[string]client.Object{"configmaps": &corev1.ConfigMap{}, "gadgets": custom("Gadget")} {
		t.Run(resource, func(t *testing.T) {
			o := newOperator(t)
			o.example, o.resource = example, resource
			o.start("prod")
			o.start("laptop")
			writes := o.writes()
			object := o.create(o.name, "")
			o.await(reconciled, "prod", object)
			o.route(object, "laptop")
			o.await(reconciled, "laptop", object)
			o.delete(object)
			o.awaitGone(object)
			o.await(deleted, "laptop", object)
			o.expectCalls(finalized, 1, object)
			// The claim, two for the handover, and the finalizer's removal.
			cluster.ExpectWrites(t, writes, 4)
		})
	}
}

func TestTwoOperatorsShareAKind(t *testing.T) {
	a := newOperator(t)
	b := operatorIn(t, a.namespace)
	a.start("prod")
	a.start("laptop")
	b.start("prod")
	object := a.create("shared", "laptop")
	a.await(reconciled, "laptop", object)
	b.await(reconciled, "prod", object)
	cluster.ExpectQuiet(t, sandbox.Filter{Resource: "widgets", Namespace: a.namespace}, 2*time.Second)
	a.delete(object)
	a.awaitGone(object)
	a.expectCalls(finalized, 1, object)
	b.expectCalls(finalized, 1, object)
}

func TestPartitioningByNamespaceKeepsObjectsTogether(t *testing.T) {
	o := newOperator(t, func(p *plan) { p.options.PartitionByNamespace = true })
	o.start("prod-1")
	o.start("prod-2")
	objects := o.createMany("w", "", 20)
	o.await(reconciled, "prod", objects...)
	o.awaitSpread(objects, o.of(objects[0], reconciled)[0].instance)
}
