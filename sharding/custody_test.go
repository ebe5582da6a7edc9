package sharding

import (
	"errors"
	"testing"
	"time"
)

func (l *loner) expect(t *testing.T, custody *Custody, o Object, want Action) {
	t.Helper()
	if got, _ := custody.Next(o, l.clock()); got.Action != want {
		t.Fatalf("at %s the step is %s (%s), want %s", l.now, got.Action, got.Reason, want)
	}
}

func TestNoReconcileBeginsOnAStaleCopy(t *testing.T) {
	for what, c := range map[string]struct {
		live, cached string
		meanwhile    Action
	}{
		"numbers":             {"12", "100", Wait},
		"an aggregated API's": {"opaque", "opaque", CatchUp},
	} {
		t.Run(what, func(t *testing.T) {
			l := newLoner()
			o := object(keys.Claim, l.View().Claim())
			custody := l.NewCustody(o.Partition, func() {})
			l.expect(t, custody, o, CatchUp)
			custody.Saw(CatchUp, c.live, l.clock())
			l.expect(t, custody, o, c.meanwhile)
			if custody.Begin(l.clock()) != nil {
				t.Fatal("a reconcile began")
			}
			o.Meta.SetResourceVersion(c.cached)
			l.expect(t, custody, o, Admit)
			l.expect(t, custody, o, Reconcile)
		})
	}
}

func TestAHandoverCancelsASlowReconcileAndWaitsForIt(t *testing.T) {
	l := newLoner()
	o, custody := l.admit()
	pass := custody.Begin(l.clock())
	o.Meta.GetAnnotations()[keys.Route] = "laptop"
	l.expect(t, custody, o, Wait)
	if custody.Begin(l.clock()) != nil {
		t.Error("a reconcile began during the drain")
	}
	if l.run(drainTimeout - time.Second); pass.Err() != nil {
		t.Errorf("cancelled before the drain timeout: %v", pass.Err())
	}
	if l.run(time.Second); !errors.Is(pass.Err(), errDrained) {
		t.Errorf("after the drain timeout the pass says %v", pass.Err())
	}
	l.run(10 * drainTimeout)
	l.expect(t, custody, o, Wait)
	pass.End(l.clock())
	l.expect(t, custody, o, Relinquish)
	custody.Relinquished(l.clock())
	l.expect(t, custody, o, Release)
}

func TestAnObjectLeavesOnlyOnceItsWritesHaveEnded(t *testing.T) {
	l := newLoner()
	o, custody := l.admit()
	pass := custody.Begin(l.clock())
	if _, err := pass.BeginWrite(l.clock()); err != nil {
		t.Fatal(err)
	}
	o.Meta.GetAnnotations()[keys.Route] = "laptop"
	l.expect(t, custody, o, Wait)
	pass.End(l.clock())
	l.run(time.Minute)
	l.expect(t, custody, o, Wait)

	pass.EndWrite(true, l.clock())
	l.run(leaseDuration - time.Second)
	l.expect(t, custody, o, Wait)
	l.run(time.Second)
	l.expect(t, custody, o, Relinquish)
}

func TestALapseCancelsAReconcileAndTheNextRenewalAdmitsAnother(t *testing.T) {
	l := newLoner()
	o, custody := l.admit()
	pass, identity := custody.Begin(l.clock()), l.View().Identity()
	l.now += leaseDuration
	if custody.Begin(l.clock()) != nil {
		t.Error("a reconcile began past the deadline, before the member had noticed")
	}
	if l.run(time.Second); !errors.Is(pass.Err(), errLapsed) || l.View().Identity() != identity {
		t.Errorf("the pass says %v, and %s is now %s", pass.Err(), identity, l.View().Identity())
	}
	l.expect(t, custody, o, Admit)
}

func TestTheCheckBeforeAReconcileDoesNotAllocate(t *testing.T) {
	l := newLoner()
	o, custody := l.admit()
	o.Meta.GetAnnotations()[keys.Route] = "laptop,prod"
	view, now := l.View(), l.clock()
	for what, check := range map[string]func(){
		"Begin and End": func() { custody.Begin(now).End(now) },
		"PartitionOf":   func() { PartitionOf("apps", "x", false) },
		"Decide":        func() { Decide(o, view, now) },
	} {
		if n := testing.AllocsPerRun(100, check); n != 0 {
			t.Errorf("%s: %v allocations", what, n)
		}
	}
}

func TestASuspensionDoesNotWaitForAStep(t *testing.T) {
	l := newLoner()
	o, custody := l.admit()
	l.Suspend(true)
	if custody.Begin(l.clock()) != nil {
		t.Fatal("a reconcile began")
	}
	l.run(time.Second)
	l.Suspend(false)
	l.run(time.Second)
	l.expect(t, custody, o, Admit)
}
