package sharding

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"envshard.dev/envshard/lease"
)

// Never change testdata/format-1-trouble either.
func TestAReservationAndAStallAreReadWhole(t *testing.T) {
	text, err := os.ReadFile("testdata/format-1-trouble/instance.json")
	if err != nil {
		t.Fatal(err)
	}
	if record, _ := decode[instanceRecord](string(text)); encode(record) != string(text) {
		t.Errorf("it comes back as %s", encode(record))
	}
}

// fail lets time pass while every write fails, and returns the stalls that were logged.
func (l *loner) fail(d time.Duration, err error) (logged []error) {
	for end := l.now + d; l.now < end; l.now += time.Second / 4 {
		out := l.Step(l.clock())
		for _, write := range out.Writes {
			l.Answered(write, lease.Record{}, err, l.clock())
		}
		if out.stall != nil {
			logged = append(logged, out.stall)
		}
	}
	return logged
}

func TestAStallIsReportedOnceWithItsCauseAndEnds(t *testing.T) {
	full := apierrors.NewForbidden(coordinationv1.Resource("leases"), "op.prod.a", errors.New("exceeded quota: leases"))
	for reason, c := range map[string]struct {
		member *loner
		err    error
	}{
		"LeaseWriteFailed": {newLoner(), errors.New("connection refused")},
		"LeaseQuota":       {listingLoner(), full},
	} {
		l := c.member
		if logged := l.fail(2*leaseDuration, c.err); len(logged) > 0 || l.Stall() != (Stall{}) {
			t.Errorf("%s is reported too soon: %v", reason, logged)
		}
		if logged := l.fail(10*leaseDuration, c.err); len(logged) != 1 || logged[0].Error() != c.err.Error() || l.Stall().Reason != reason {
			t.Errorf("%s is logged as %v, and reported as %+v", reason, logged, l.Stall())
		}
		if l.run(leaseDuration); l.Stall() != (Stall{}) {
			t.Errorf("%+v outlasts its cause", l.Stall())
		}
	}
}

func TestACacheThatStaysBehindIsAStallInTheLease(t *testing.T) {
	l := newLoner()
	o, custody := l.admit()
	custody.Saw(Repair, "11", l.clock())
	l.expect(t, custody, o, Wait)
	l.run(5 * leaseDuration)
	if stall := l.roster.Environments(l.clock())[0].Instances[0].Stall; stall.Reason != "CacheBehind" {
		t.Errorf("its Lease says %+v", stall)
	}
	o.Meta.SetResourceVersion("11")
	l.expect(t, custody, o, Reconcile)
	if l.run(time.Second); l.Stall() != (Stall{}) {
		t.Errorf("%+v outlasts its cause", l.Stall())
	}
}

func TestNothingIsReservedBesideAReleaseThatWouldNotHonourIt(t *testing.T) {
	l, o := newLoner(leasesOf("laptop", Working)...), object()
	o.Finalized = false
	custody := l.NewCustody(o.Partition, func() {})
	refuseFor := func(d time.Duration) (v Verdict) {
		for end := l.now + d; l.now < end; l.run(time.Second) {
			if v, _ = custody.Next(o, l.clock()); v.Action == Claim {
				custody.Refused(l.clock())
				v, _ = custody.Next(o, l.clock())
			}
		}
		return v
	}
	if v := refuseFor(5 * leaseDuration); v.Action != Wait || !strings.Contains(v.Reason, "refuses its claim") {
		t.Errorf("beside it, the verdict is to %s: %s", v.Action, v.Reason)
	}
	released := leasesOf("laptop", Working)[1]
	released.Holder, released.Version = "", "2"
	l.see(released)
	if v := refuseFor(3 * time.Second); v.Action != CatchUp {
		t.Errorf("once it has gone, the verdict is to %s: %s", v.Action, v.Reason)
	}
}
