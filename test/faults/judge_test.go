package faults

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"envshard.dev/envshard/internal/sandbox"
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

// takeoverLimit is G4's lease duration, and half as much again for a machine
// that is busy with other tests. The benchmarks have the exact figure.
func (f *fleet) takeoverLimit() time.Duration { return f.lease * 3 / 2 }

// settle proves that all is well: shares are even, a change to every object is
// carried out by the environment that it is routed to, and the deleted are gone.
func (f *fleet) settle() {
	f.t.Helper()
	f.awaitBalance()
	f.change(f.names()...)
	f.await("every object to settle (G4)", func() error {
		for _, object := range f.list() {
			if err := f.settled(&object); err != nil {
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

// judge checks the whole history so far.
func (f *fleet) judge() {
	f.t.Helper()
	defer f.keepEvidence()
	for _, r := range f.running("") {
		if err := r.Died(); err != nil {
			f.t.Errorf("%s exited: %v", r.name, err)
		}
	}
	// Whatever led to a write is in the history before the write is in the audit log.
	f.past.Gone, f.past.Writes = f.gone(), f.writes()
	violations := f.history().Check()
	for _, v := range violations[:min(len(violations), 20)] {
		f.t.Errorf("violated %s", v)
	}
}

func (f *fleet) gone() []string {
	if len(f.deleted) == 0 {
		return nil
	}
	left := f.list()
	return slices.DeleteFunc(slices.Clone(f.deleted), func(name string) bool {
		return slices.ContainsFunc(left, func(object corev1.ConfigMap) bool { return object.Name == name })
	})
}

// writes returns what the audit log has of the processes' writes to objects.
func (f *fleet) writes() (writes []history.Write) {
	for _, request := range f.cluster.Writes(f.t, sandbox.Filter{Namespace: f.namespace, Resource: "configmaps", Succeeded: true}) {
		if !slices.ContainsFunc(f.replicas, func(r *replica) bool { return r.name == request.UserAgent }) {
			continue
		}
		var result, patch corev1.ConfigMap
		harness.Must(f.t, json.Unmarshal(request.Response, &result))
		w := history.Write{
			Process: request.UserAgent, Span: history.Span{From: request.Received, To: request.Completed}, Result: subject.CopyOf(&result),
		}
		// The library sends JSON patches, which are lists, and runs send merge patches.
		var operations []struct{ Op, Path string }
		if json.Unmarshal(request.Body, &operations) != nil {
			harness.Must(f.t, json.Unmarshal(request.Body, &patch))
			w.Run = patch.Data[subject.By]
		}
		for _, o := range operations {
			w.TouchesFinalizer = w.TouchesFinalizer || (o.Op != "test" && strings.HasPrefix(o.Path, "/metadata/finalizers"))
		}
		writes = append(writes, w)
	}
	return writes
}

func (f *fleet) keepEvidence() {
	if !f.t.Failed() {
		return
	}
	var audit bytes.Buffer
	for _, request := range f.cluster.Writes(f.t, sandbox.Filter{Namespace: f.namespace}) {
		fmt.Fprintln(&audit, request.Received.Format("15:04:05.000"), request.UserAgent, request.Verb, request.Name, request.Code, string(request.Body))
	}
	harness.Must(f.t, os.WriteFile(filepath.Join(f.t.ArtifactDir(), "audit.log"), audit.Bytes(), 0o600))
	for _, r := range f.replicas {
		harness.Must(f.t, os.WriteFile(filepath.Join(f.t.ArtifactDir(), r.name+".log"), []byte(r.Logs()), 0o600))
	}
}
