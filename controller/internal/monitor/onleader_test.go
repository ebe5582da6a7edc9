package monitor

import (
	"context"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/lease"
)

func TestALeadersReconcileThatWasCancelledIsNoFailure(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	// A controller's ReconciliationTimeout is the author's own limit.
	timedOut, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()
	for ctx, wantFailing := range map[context.Context]bool{cancelled: false, timedOut: true} {
		config := member.Config{Operator: "op", Environment: "prod", LeaseDuration: protocoltest.LeaseDuration, Profile: protocoltest.Profile}
		m := New(Dependencies{Config: &config, Member: member.New(config), Clock: lease.SystemClock()})
		honoursContext := reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, ctx.Err()
		})
		_, err := m.NewOnLeader("c", honoursContext).Reconcile(ctx, reconcile.Request{NamespacedName: types.NamespacedName{Name: "x"}})
		if failing := m.unwell.Tracking(); err == nil || failing != wantFailing {
			t.Errorf("with %q the reconcile returned %v, and counts as failing: %t", ctx.Err(), err, failing)
		}
	}
}
