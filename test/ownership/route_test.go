package ownership

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
)

func TestAnOrderedRouteFallsBackAndReturns(t *testing.T) {
	o := newOperator(t)
	o.start("prod")
	laptop := o.start("laptop-1", shortLease)
	fallsBack, waits := o.create("falls-back", "laptop,prod"), o.create("waits", "laptop")
	o.await(reconciled, "laptop", fallsBack, waits)

	writes := o.writes()
	laptop.cut.Store(true)
	o.await(reconciled, "prod", fallsBack)
	o.awaitEvent(waits, string(decision.AbsentEnvironment), `"laptop"`)
	cluster.ExpectWrites(t, writes, 1)

	o.start("laptop-2")
	o.await(reconciled, "laptop-2", fallsBack, waits)
}

func TestAnEnvironmentThatReturnsToItsTermWritesNothing(t *testing.T) {
	o := newOperator(t)
	o.start("prod")
	laptop := o.start("laptop-1")
	object := o.create("w", "laptop")
	o.await(reconciled, "laptop-1", object)
	writes := o.writes()
	laptop.stop()
	o.start("laptop-2")
	o.await(reconciled, "laptop-2", object)
	cluster.ExpectWrites(t, writes, 0)
}

func TestANamespaceRoutesTheObjectsThatHaveNoRoute(t *testing.T) {
	o := newOperator(t)
	o.start("prod")
	o.start("laptop")
	follows, pinned := o.create("follows", ""), o.create("pinned", "prod")
	o.await(reconciled, "prod", follows, pinned)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.namespace}}
	o.route(namespace, "laptop")
	o.await(reconciled, "laptop", follows)
	o.route(namespace, "")
	o.await(reconciled, "prod", follows)
	o.expectCalls(released, 0, pinned)
}

func TestRoutesAsPeopleTypeThem(t *testing.T) {
	o := newOperator(t)
	o.start("prod")
	o.start("laptop")
	for i, route := range []string{" Laptop , PROD ", "laptop,", "laptop\r\n"} {
		o.await(reconciled, "laptop", o.create(fmt.Sprint("clean-", i), route))
	}
	empty := o.draft("empty", "")
	empty.SetAnnotations(map[string]string{o.keys.Route: ""})
	cluster.Create(t, empty)
	o.await(reconciled, "prod", empty)

	for i, bad := range []struct{ route, cause string }{
		{"laptop;prod", `"laptop;prod" is not a valid name`},
		{strings.Repeat("laptop,", 15000), "longer than 1024 bytes"},
	} {
		held, fresh := o.create(fmt.Sprint("held-", i), "laptop"), o.create(fmt.Sprint("fresh-", i), bad.route)
		o.await(reconciled, "laptop", held)
		o.route(held, bad.route)
		o.awaitEvent(held, string(decision.UnreadableRoute), bad.cause)
		o.awaitEvent(fresh, string(decision.UnreadableRoute), bad.cause)
		o.awaitState(fresh, "")
		o.delete(held)
		o.await(finalized, "laptop", held)
		o.expectCalls(released, 0, held)
	}
}

func TestAMisspeltEnvironmentIsReportedAndDeletionCompletes(t *testing.T) {
	const grace = 2 * time.Second
	o := newOperator(t, func(p *plan) { p.options.OrphanGrace = grace })
	o.start("laptop") // First, so that prod knows of it from the start.
	o.start("prod")
	object := o.create("w", "")
	o.await(reconciled, "prod", object)
	o.route(object, "labtop")
	o.awaitEvent(object, string(decision.UnknownEnvironment), `"labtop"`, "laptop, prod")
	o.awaitState(object, "", o.keys.Finalizer)

	writes := o.writes()
	o.delete(object)
	o.awaitGone(object)
	o.await(finalized, "prod", object)
	if claim := cluster.ExpectWrites(t, writes, 2)[0]; claim.Received.Sub(writes.Since) < grace {
		t.Errorf("it was claimed %v after its deletion, within the grace period", claim.Received.Sub(writes.Since))
	}
}
