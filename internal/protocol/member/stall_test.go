package member_test

import (
	"errors"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/lease"
)

// fail lets time pass while every write fails, and returns the stalls that were logged.
func fail(l *protocoltest.Loner, d time.Duration, err error) (logged []error) {
	for end := l.Now + d; l.Now < end; l.Now += time.Second / 4 {
		out := l.Step(l.Clock())
		for _, write := range out.Writes {
			l.Answered(write, lease.Record{}, err, l.Clock())
		}
		if out.Stall != nil {
			logged = append(logged, out.Stall)
		}
	}
	return logged
}

func TestAStallIsReportedOnceWithItsCauseAndEnds(t *testing.T) {
	full := apierrors.NewForbidden(coordinationv1.Resource("leases"), "op.prod.a", errors.New("exceeded quota: leases"))
	for reason, c := range map[string]struct {
		member *protocoltest.Loner
		err    error
	}{
		"LeaseWriteFailed": {protocoltest.NewLoner(), errors.New("connection refused")},
		"LeaseQuota":       {protocoltest.ListingLoner(), full},
	} {
		l := c.member
		if logged := fail(l, 2*protocoltest.LeaseDuration, c.err); len(logged) > 0 || l.Stall() != (format.Stall{}) {
			t.Errorf("%s is reported too soon: %v", reason, logged)
		}
		if logged := fail(l, 10*protocoltest.LeaseDuration, c.err); len(logged) != 1 || logged[0].Error() != c.err.Error() || l.Stall().Reason != reason {
			t.Errorf("%s is logged as %v, and reported as %+v", reason, logged, l.Stall())
		}
		if l.RunFor(protocoltest.LeaseDuration); l.Stall() != (format.Stall{}) {
			t.Errorf("%+v outlasts its cause", l.Stall())
		}
	}
}
