package faults

import (
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/test/internal/harness"
)

// crowd starts so many replicas that only three hear every renewal. It returns
// those, with the leader first, and the others.
func (f *fleet) crowd(size int) (watchers, others []*replica) {
	f.t.Helper()
	for range size {
		f.join("prod")
	}
	f.settle()
	f.await("all but three to narrow their watches", func() error {
		leader := f.leader("prod")
		watchers, others = []*replica{leader}, nil
		leases := f.leases()
		for _, r := range f.running("prod") {
			name := r.lease().Name
			switch quiet := slices.ContainsFunc(leases, func(l coordinationv1.Lease) bool { return l.Name == name && lease.RecordOf(&l).Quiet }); {
			case quiet == (r == leader):
				return harness.Expect(false, "%s leads, and the Lease of %s is quiet: %t", leader.name, r.name, quiet)
			case r.watchesNarrowly():
				others = append(others, r)
			case r != leader:
				watchers = append(watchers, r)
			}
		}
		return harness.Expect(len(watchers) == 3, "%d hear every renewal", len(watchers))
	})
	return watchers, others
}

// watchesNarrowly goes by the replica's log, since the audit log lacks a watch that is still open.
func (r *replica) watchesNarrowly() bool {
	log := r.Logs()
	return strings.LastIndex(log, "narrow=true") > strings.LastIndex(log, "narrow=false")
}

func TestInACrowdADeathIsNoticedAsSoonAsEver(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.create(80, "", idle())
	watchers, others := f.crowd(8)
	for _, victim := range []*replica{others[0], watchers[0]} {
		f.expectTakeover(victim, victim.objects(), victim.kill)
		f.settle()
	}
}

func TestACrowdOutlivesAllItsWatchers(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.create(80, "", idle())
	watchers, _ := f.crowd(7)
	var objects []string
	for _, r := range watchers {
		objects = slices.Concat(objects, r.objects())
	}
	at := time.Now()
	for _, r := range watchers {
		r.kill()
	}
	t.Log("their objects had owners after", f.expectWork(at, harness.Patience, objects...))
	f.settle()
}
