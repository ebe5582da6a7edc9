package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/observability"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/history"
	"envshard.dev/envshard/test/internal/subject"
)

func TestPeersTakeOverFromAKilledProcess(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.populate("")
	leader, follower, _ := f.join("prod"), f.join("prod"), f.join("prod")
	for _, victim := range []*replica{follower, leader} {
		f.settle()
		f.silently(func() { f.expectTakeover(victim, victim.objects(), victim.kill) })
	}
	f.settle()
}

func TestCleanupSurvivesTheDeathOfItsEnvironment(t *testing.T) {
	f := slow(t)
	defer f.judge()
	laptop, _ := f.join("laptop"), f.join("prod")
	kept, doomed := f.create(3, "laptop,prod", busy()), f.create(3, "laptop,prod", idle())
	f.settle()
	laptop.stopMidReconcile(doomed...)
	f.delete(doomed...)
	f.expectTakeover(laptop, kept, laptop.kill)
	f.settle()
}

func TestAFrozenOwnerLandsNoLateWrite(t *testing.T) {
	f := quick(t, defaultLease)
	defer f.judge()
	f.create(30, "", idle().stubborn())
	sleeper, _ := f.join("prod"), f.join("prod")
	f.settle()
	identity, objects := sleeper.instance().ID, sleeper.objects()
	runs, proceed := sleeper.stopMidReconcile(objects...)
	at, thaw := time.Now(), sleeper.freeze()
	f.expectWork(at, harness.Patience, objects...)
	proceed()
	thaw()
	f.expectFenced(runs)
	f.settle()
	if sleeper.instance().ID == identity {
		t.Error("it came back under the identity that was revoked")
	}
}

func TestBesideAKeeperAFrozenOwnerKeepsItsObjects(t *testing.T) {
	f := slow(t)
	defer f.judge()
	laptop, _ := f.join("laptop"), f.join("prod")
	objects, loan := f.create(3, "", idle()), f.keep("laptop")
	for _, name := range objects {
		f.annotate(f.object(name), subject.Loan, loan)
	}
	f.settle()
	defer f.keepIdentities()()
	runs, proceed := laptop.stopMidReconcile(objects...)
	f.silently(func() {
		thaw := laptop.freeze()
		time.Sleep(3 * f.lease)
		thaw()
	})
	proceed()
	for _, id := range runs {
		if run := f.finished(id); run.Wrote.IsZero() || run.Error != "" {
			t.Errorf("%s did not write: %s", run, run.Error)
		}
	}
	f.settle()
}

// expectFenced expects that each run tried its write, and that the fence refused it.
func (f *fleet) expectFenced(runs []string) {
	f.t.Helper()
	for _, id := range runs {
		if run := f.finished(id); !wasFenced(run) {
			f.t.Errorf("the write of %s was not fenced: %q", run, run.WriteError)
		}
	}
	landed := slices.DeleteFunc(f.writes(), func(w history.Write) bool { return !slices.Contains(runs, w.Run) })
	f.t.Logf("%d of %d stale writes landed", len(landed), len(runs))
}

func wasFenced(run *history.Run) bool {
	return strings.Contains(run.WriteError, observability.ErrFenced.Error())
}

// keep holds a keeper's Lease until the test ends, and returns its loan.
func (f *fleet) keep(environment string) (loan string) {
	client, err := leaseclient.New(f.cluster.Config(), f.namespace, subject.Operator, f.lease/2)
	harness.Must(f.t, err)
	keeper := member.New(member.Config{
		Operator: subject.Operator, Environment: environment, LeaseNamespace: f.namespace, LeaseDuration: f.lease, Keeper: true,
	})
	var running sync.WaitGroup
	f.t.Cleanup(running.Wait)
	running.Go(func() {
		shell := member.Shell{Client: client, Clock: lease.SystemClock(), Log: logr.Discard(), Changed: func(*decision.View) {}}
		if err := keeper.Run(f.t.Context(), shell); err != nil && !errors.Is(err, context.Canceled) {
			f.t.Error(err)
		}
	})
	f.await("the keeper's Lease", func() error {
		instances := f.environment(environment).Instances
		i := slices.IndexFunc(instances, func(i roster.Instance) bool { return i.Role == format.Keeping })
		if i < 0 {
			return fmt.Errorf("there are %v", instances)
		}
		loan = environment + "/" + instances[i].ID
		return nil
	})
	return loan
}
