package faults

import (
	"testing"
	"time"

	"envshard.dev/envshard/test/internal/harness"
)

func TestWorkResumesAfterTheAPIServerIsPaused(t *testing.T) {
	f := isolated(t)
	defer f.judge()
	o := newOutages(f)
	for _, length := range []time.Duration{5 * time.Second, 20 * time.Second, time.Minute} {
		harness.Must(t, f.cluster.APIServer.Pause())
		o.sitOut(length, f.cluster.APIServer.Resume)
	}
}

func TestWorkResumesAfterTheControlPlaneIsKilled(t *testing.T) {
	f := isolated(t)
	defer f.judge()
	o, api, etcd := newOutages(f), f.cluster.APIServer, f.cluster.Etcd

	// After compaction no watch can go on from where it was. Two minutes take
	// an informer's backoff to its limit.
	harness.Must(t, f.cluster.Compact(t.Context()))
	api.Stop()
	o.sitOut(2*time.Minute, func() error { return api.Start(t.Context()) })

	etcd.Stop()
	o.sitOut(20*time.Second, f.startEtcd)
}

// startEtcd returns once the API server has found etcd again.
func (f *fleet) startEtcd() error {
	if err := f.cluster.Etcd.Start(f.t.Context()); err != nil {
		return err
	}
	return f.cluster.APIServer.Start(f.t.Context()) // It runs already, so this only waits.
}

// outages are two environments at work on an API server that comes and goes.
type outages struct {
	*fleet
	probes   probes
	periodic []string
}

func newOutages(f *fleet) *outages {
	o := &outages{fleet: f, probes: newProbes(f.t)}
	f.join("prod", o.probes.flag())
	f.join("prod")
	f.join("laptop")
	// If prod took the laptop's silence for its death, these would move.
	o.periodic = append(f.create(4, "", busy()), f.create(2, "laptop,prod", busy())...)
	f.create(6, "", idle())
	f.create(2, "laptop,prod", idle())
	f.settle()
	return o
}

// sitOut lets an outage last, ends it, and expects work to resume within one
// lease duration, with no object written on account of it.
func (o *outages) sitOut(length time.Duration, end func() error) {
	o.t.Helper()
	var resumed time.Duration
	var back time.Time
	o.silently(func() {
		time.Sleep(length)
		if err := o.probes.healthyButNotReady(); err != nil && length > o.lease {
			o.t.Errorf("after %s: %v", length, err)
		}
		harness.Must(o.t, end())
		back = time.Now()
		resumed = o.expectWork(back, o.lease, o.periodic...)
	})
	// Reconciling from a cache that has yet to reconnect would not be work.
	o.change(o.names()...)
	seen := o.expectWork(back, o.lease, o.names()...)
	o.t.Logf("after an outage of %s, reconciles resumed in %s, and saw new changes in %s", length, resumed, seen)
	o.settle()
	o.await("readiness", o.probes.ready)
	o.silently(func() { time.Sleep(o.lease * 3 / 2) })
}
