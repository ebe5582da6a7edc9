package faults

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/history"
	"envshard.dev/envshard/test/internal/proxy"
)

func TestAnOwnerCutOffFromItsLeaseCancelsItsReconcilesAndLivesOn(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.create(30, "", idle())
	f.create(8, "", busy())
	cut, _ := f.join("prod"), f.join("prod")
	f.settle()
	objects := cut.objects()
	runs, proceed := cut.stopMidReconcile(objects...)
	var heal func()
	f.expectTakeover(cut, objects, func() { heal = cut.Inject(proxy.Fault{Traffic: proxy.Leases, Cut: true}) })
	proceed()
	for _, id := range runs {
		if run := f.finished(id); run.Cancelled.IsZero() || !run.Writing.IsZero() {
			t.Errorf("%s was never cancelled, or went on to write", run)
		}
	}
	heal()
	f.settle()
}

func TestAnOwnerCutOffFromItsLeaseEndsIfItsReconcilesDoNot(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.create(30, "", idle().stubborn())
	cut, _ := f.join("prod"), f.join("prod")
	f.settle()
	name, objects := cut.lease().Name, cut.objects()
	_, proceed := cut.stopMidReconcile(objects...)
	at := time.Now()
	cut.Inject(proxy.Fault{Traffic: proxy.Leases, Cut: true})
	cut.AwaitLog("has work that does not stop")
	code := cut.ExitCode()
	ended := time.Now()
	cut.ended = true
	cut.note(history.Exited)
	f.expectWork(at, harness.Patience, objects...)
	if revoked := f.freeing(name).Received; code == 0 || revoked.Before(ended) {
		t.Errorf("it exited with %d, %s after its Lease was revoked", code, ended.Sub(revoked))
	}
	proceed()
	f.settle()
}

func TestADeafInstanceGivesUpItsPartitions(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.populate("")
	probes := newProbes(t)
	deaf, _ := f.join("prod", probes.flag()), f.join("prod")
	f.settle()
	f.await("readiness", probes.ready)
	objects, at := deaf.objects(), time.Now()
	heal := deaf.Inject(proxy.Fault{Traffic: proxy.Everything, FreezeWatches: true})
	f.change(objects...)
	t.Log("its peer had every object after", f.expectWork(at, harness.Patience, objects...))
	harness.Consistently(t, "it to stay out, and say so", 3*f.lease, func() error {
		if count := deaf.instance().Partitions.Len(); count > 0 {
			return fmt.Errorf("it has %d partitions", count)
		}
		return probes.healthyButNotReady()
	})
	heal()
	f.settle()
	f.await("readiness", probes.ready)
}

func TestANewOwnerWaitsForItsCacheToCatchUp(t *testing.T) {
	f := quick(t, endlessLease)
	defer f.judge()
	// The heir reads a few of its new objects one by one, and lists the rest.
	f.create(80, "", idle())
	old, heir := f.join("prod"), f.join("prod")
	f.settle()
	objects := old.objects()
	heal := heir.Inject(proxy.Fault{Traffic: proxy.Objects, FreezeWatches: true})
	f.change(objects...)
	f.awaitSettled(objects...)
	at := time.Now()
	old.terminate()
	f.awaitBalance()
	time.Sleep(time.Second) // The heir's chance to act on its old copies.
	heal()
	f.expectWork(at, harness.Patience, objects...)
	f.settle()
}

func TestAPartitionMovesOnlyOnceItsOwnerHasHeard(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.create(30, "", busy())
	_, owner := f.join("prod"), f.join("prod")
	f.settle()
	heal := owner.Inject(proxy.Fault{Traffic: proxy.Leases, FreezeWatches: true})
	newcomer := f.start("prod")
	f.await("the move to begin", func() error {
		if newcomer.instance().Partitions.Len() == 0 {
			return fmt.Errorf("%s has no partitions", newcomer.name)
		}
		return nil
	})
	time.Sleep(time.Second) // The newcomer's chance to start too soon.
	heal()
	f.settle()
}

func TestWritesWhoseRepliesAreLostDoNoHarm(t *testing.T) {
	f := slow(t)
	defer f.judge()
	objects := f.populate("laptop")
	laptop, prod := f.join("laptop"), f.join("prod")
	f.settle()
	for _, r := range []*replica{laptop, prod} {
		defer r.Inject(proxy.Fault{Traffic: proxy.Everything, LoseReplies: true})()
	}
	defer f.keepIdentities()()
	f.change(objects...)
	f.route("prod", objects...)
	f.delete(objects[6:10]...)
	f.settle()
}

func TestRenewalsStayOnTimeWhenTheClientIsThrottled(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.create(2000, "", idle())
	r := f.join("prod", "--qps=5")
	defer f.keepIdentities()()
	since := time.Now()
	time.Sleep(6 * f.lease)
	written := len(f.writes())
	if written == 0 || written >= 2000 {
		t.Errorf("it made %d writes, so the limit was not what held it up", written)
	}
	t.Logf("%d writes to objects; the longest gap between renewals was %s", written, r.expectNoLapse(since))
}

func TestNobodyLosesALeaseToASecondOfDelay(t *testing.T) {
	f := slow(t)
	defer f.judge()
	objects := f.create(12, "", idle())
	replicas := []*replica{f.join("prod"), f.join("prod"), f.join("laptop")}
	f.settle()
	defer f.keepIdentities()()
	for _, r := range replicas {
		r.Inject(proxy.Fault{Traffic: proxy.Everything, Delay: time.Second})
	}
	since := time.Now()
	for round := 0; time.Since(since) < 5*time.Minute; round++ {
		f.route([]string{"laptop", "prod"}[round%2], objects[:4]...)
		f.settle()
		f.silently(func() { time.Sleep(2 * f.lease) })
	}
	for _, r := range replicas {
		t.Logf("the longest gap between renewals of %s was %s", r.name, r.expectNoLapse(since))
	}
}

// expectNoLapse expects that the replica has never stopped work for want of a
// renewal, and returns the longest gap between two that the server accepted.
func (r *replica) expectNoLapse(since time.Time) (longest time.Duration) {
	f := r.fleet
	f.t.Helper()
	if logs := r.Logs(); strings.Contains(logs, "The Lease has lapsed") || strings.Count(logs, "Holding the Lease") != 1 {
		f.t.Errorf("the Lease of %s lapsed", r.name)
	}
	for _, renewal := range f.cluster.Writes(f.t, sandbox.Filter{Namespace: f.namespace, Name: r.lease().Name, Since: since, Succeeded: true}) {
		longest, since = max(longest, renewal.Received.Sub(since)), renewal.Received
	}
	return max(longest, time.Since(since)).Round(time.Millisecond)
}
