package faults

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/history"
	"envshard.dev/envshard/test/internal/subject"
)

// await waits for a condition, and gives up at once if a process exits.
func (f *fleet) await(what string, check func() error) {
	f.t.Helper()
	harness.Eventually(f.t, what, func() error {
		for _, r := range f.running("") {
			harness.Must(f.t, r.Died())
		}
		return check()
	})
}

// expectWork demands that a reconcile of each object's latest change begins in
// the given time after from (G4). It returns the longest wait.
func (f *fleet) expectWork(from time.Time, within time.Duration, names ...string) (longest time.Duration) {
	f.t.Helper()
	first := len(f.past.Demands)
	for _, name := range names {
		f.past.Demands = append(f.past.Demands, history.Demand{Object: name, Want: f.wants[name], Span: history.Span{From: from, To: from.Add(within)}})
	}
	f.await("reconciles (G4)", func() error {
		h := f.history()
		for _, d := range h.Demands[first:] {
			run := h.Answer(d)
			if run == nil {
				return fmt.Errorf("%s has none", d.Object)
			}
			longest = max(longest, run.Began.Sub(from))
		}
		return nil
	})
	return longest.Round(time.Millisecond)
}

// expectTakeover does harm that costs a replica its Lease, and expects its
// objects to be worked on elsewhere. G4's limit is on the takeover's first
// request: the rest is as slow as the machine, and is only printed.
func (f *fleet) expectTakeover(victim *replica, objects []string, harm func()) {
	f.t.Helper()
	name, at := victim.lease().Name, time.Now()
	harm()
	done := f.expectWork(at, harness.Patience, objects...)
	begun := f.freeing(name).Received.Sub(at).Round(time.Millisecond)
	f.t.Logf("the takeover from %s began after %s, and had reached %d objects after %s", victim.name, begun, len(objects), done)
	// The last renewal, and the revocation, each need time to travel.
	if begun > f.lease*3/2 {
		f.t.Errorf("violated G4: the lease duration is %s", f.lease)
	}
}

// settle proves that all is well: shares are even, a change to every object is
// carried out by the environment that it is routed to, and the deleted are gone.
func (f *fleet) settle() {
	f.t.Helper()
	f.awaitBalance()
	f.change(f.names()...)
	f.awaitSettled(slices.Concat(f.names(), f.deleted)...)
}

func (f *fleet) awaitSettled(names ...string) {
	f.t.Helper()
	f.await("objects to settle (G4)", func() error {
		for _, object := range f.list() {
			if err := f.settled(&object); err != nil && slices.Contains(names, object.Name) {
				return fmt.Errorf("%s %w", object.Name, err)
			}
		}
		return f.balanced()
	})
}

func (f *fleet) settled(object *corev1.ConfigMap) error {
	now, run := subject.CopyOf(object), f.history().Latest(object.Name)
	switch owner := f.resolve(object); {
	case owner == "":
		return nil
	case now.Terminating:
		return fmt.Errorf("is still terminating, under the claim %q", now.Claim)
	case !strings.HasPrefix(now.Claim, owner+"/"):
		return fmt.Errorf("is routed to %s and has the claim %q", owner, now.Claim)
	case object.Data[subject.Done] != object.Data[subject.Want] || run == nil || run.Saw.Version != now.Version:
		// Once its owner has seen the last write, it has no reason for another.
		return fmt.Errorf("is at version %d under the claim %q, and the latest is %v", now.Version, now.Claim, run)
	}
	return nil
}

// resolve returns the environment that is to have an object, if one is running.
func (f *fleet) resolve(object *corev1.ConfigMap) string {
	route := object.Annotations[subject.Route]
	if route == "" {
		route = "prod"
	}
	if borrower, _, lent := strings.Cut(object.Annotations[subject.Loan], "/"); lent {
		route = borrower + "," + route
	}
	for environment := range strings.SplitSeq(route, ",") {
		if len(f.running(environment)) > 0 {
			return environment
		}
	}
	return ""
}

// silently expects that no object is written while during runs (G2).
func (f *fleet) silently(during func()) {
	f.t.Helper()
	from := time.Now()
	during()
	f.past.Silences = append(f.past.Silences, history.Span{From: from, To: time.Now()})
}

// finished waits for a run to end.
func (f *fleet) finished(id string) (run *history.Run) {
	f.t.Helper()
	f.await("the end of "+id, func() error {
		runs := f.history().Runs
		if run = runs[slices.IndexFunc(runs, func(r *history.Run) bool { return r.ID == id })]; run.Ended.IsZero() {
			return fmt.Errorf("%s goes on", run)
		}
		return nil
	})
	return run
}
