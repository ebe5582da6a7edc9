package adoption

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller/shardtest"
	"envshard.dev/envshard/test/internal/harness"
)

// A trial is a test whose failure is expected.
type trial struct {
	testing.TB
	failures []string
	cleanups []func()
}

func (t *trial) Cleanup(cleanup func()) { t.cleanups = append(t.cleanups, cleanup) }

func (t *trial) Errorf(format string, args ...any) {
	t.failures = append(t.failures, fmt.Sprintf(format, args...))
}

func (t *trial) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}

// try runs a test of the operator, and returns its failures.
func (o *operator) try(timeout time.Duration, test func(*shardtest.Operator)) error {
	t, done := &trial{TB: o.t}, make(chan struct{})
	go func() {
		defer close(done)
		test(shardtest.New(t, o.config, shardtest.Options{
			Envshard: o.shards, Manager: o.manager, Timeout: timeout,
			Setup: func(mgr manager.Manager) error { return o.setup(mgr, "") },
		}))
	}()
	<-done
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
	return harness.Expect(len(t.failures) == 0, "%s", strings.Join(t.failures, "\n"))
}

func TestShardtestCanFail(t *testing.T) {
	o := newOperator(t)
	object := o.create("a", nil)
	expectError(t, o.try(time.Millisecond, func(op *shardtest.Operator) { op.Await(object, "prod") }), "nobody has reconciled it")
	expectError(t, o.try(0, func(op *shardtest.Operator) { op.ReconciledBy(&corev1.ConfigMap{}) }), "has no uid")
	expectError(t, o.try(0, func(op *shardtest.Operator) { op.Start("jane.doe") }), "not a valid name")

	o.setup = func(manager.Manager, string) error { return errors.New("no scheme") }
	expectError(t, o.try(0, func(op *shardtest.Operator) { op.Start("prod") }), "Setup failed: no scheme")
	o.setup = func(mgr manager.Manager, id string) error {
		return errors.Join(setupIdle(mgr, id), mgr.Add(manager.RunnableFunc(func(context.Context) error { return errors.New("out of disk") })))
	}
	expectError(t, o.try(harness.Patience, func(op *shardtest.Operator) {
		op.Start("prod")
		op.Await(object, "laptop")
	}), "ended with an error: out of disk")
}

func TestShardtestLeavesNothingInTheNextTestsWay(t *testing.T) {
	o := newOperator(t)
	o.setup = setupIdle
	for _, name := range []string{"a", "b", "c"} {
		object := o.create(name, nil)
		var by []string
		harness.Must(t, o.try(harness.Patience, func(op *shardtest.Operator) {
			op.Route(object, "laptop,prod")
			stop := op.Start("laptop")
			op.Await(object, "Laptop")
			op.Start("prod")
			stop()
			op.Await(object, "prod")
			by = op.ReconciledBy(object)
		}))
		var leases coordinationv1.LeaseList
		harness.Must(t, cluster.Client.List(t.Context(), &leases, client.InNamespace(o.name)))
		if !slices.Equal(by, []string{"laptop", "prod"}) || len(leases.Items) > 0 {
			t.Errorf("the object was reconciled by %v, and %d Leases are left", by, len(leases.Items))
		}
	}
}
