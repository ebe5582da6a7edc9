package faults

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/proxy"
)

func TestTheNextLeaderFinishesAMove(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.create(30, "", idle())
	leader, owner := f.join("prod"), f.join("prod", "--drain-timeout=5m")
	f.settle()
	runs, proceed := owner.stopMidReconcile(owner.objects()...)
	f.start("prod")
	f.await("a drain", func() error {
		if owner.instance().Draining.Len() == 0 {
			return fmt.Errorf("%s drains nothing", owner.name)
		}
		return nil
	})
	dead := leader.instance().ID
	leader.kill()
	f.await("a new leader", func() error {
		if f.environment("prod").Leader == dead {
			return fmt.Errorf("%s leads", dead)
		}
		return nil
	})
	if owner.instance().Draining.Len() == 0 {
		t.Error("the drain ended while its reconciles ran")
	}
	proceed()
	for _, id := range runs {
		if run := f.finished(id); run.Error != "" {
			t.Errorf("%s was not left to finish: %s", run, run.Error)
		}
	}
	f.settle()
}

func TestATermDoesNotEndUnderAFollower(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.populate("")
	leader, follower, _ := f.join("prod"), f.join("prod"), f.join("laptop")
	f.settle()
	term, wanted := f.environment("prod").Term, []string{leader.objects()[0], follower.objects()[0]}
	_, proceed := follower.stopMidReconcile(wanted[1])
	leader.kill()
	f.route("laptop", wanted...)
	defer f.keepIdentities()()
	harness.Consistently(t, "the term to last", 2*f.lease, func() error {
		if now := f.environment("prod").Term; now != term {
			return fmt.Errorf("it was %q and is %q", term, now)
		}
		return nil
	})
	proceed()
	f.settle()
}

func TestAWrongLeaseNamespaceTakesNothing(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.populate("")
	f.join("prod")
	f.settle()
	f.silently(func() {
		stray := f.start("prod", "--lease-namespace", f.cluster.Namespace(t))
		stray.AwaitLog("Not joining")
		time.Sleep(3 * f.lease)
		stray.terminate()
		for _, run := range f.history().Runs {
			if run.Process == stray.name {
				t.Fatalf("it began %s", run)
			}
		}
	})
	f.settle()
}

func TestEverythingRecoversFromDeletedLeases(t *testing.T) {
	f := slow(t)
	defer f.judge()
	objects := slices.Concat(f.populate(""), f.create(4, "laptop,prod", busy()))
	_, follower, _ := f.join("prod"), f.join("prod"), f.join("laptop")
	for _, vandalize := range []func(){
		func() { harness.Must(t, f.cluster.Client.Delete(t.Context(), follower.lease())) },
		func() { harness.Must(t, f.cluster.Client.Delete(t.Context(), f.leaseNamed("prod"))) },
		f.deleteAllLeases,
	} {
		f.settle()
		// The follower works on for a while, unaware.
		heal := follower.Inject(proxy.Fault{Traffic: proxy.Leases, Cut: true})
		vandalize()
		time.Sleep(f.lease / 2)
		heal()
		at := time.Now()
		f.change(objects...)
		t.Log("every object had an owner after", f.expectWork(at, harness.Patience, objects...))
	}
	f.settle()
	f.silently(func() { time.Sleep(f.lease) })
}
