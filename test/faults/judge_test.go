package faults

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/history"
	"envshard.dev/envshard/test/internal/subject"
)

// judge checks the whole history so far, and fails the test for each violation.
func (f *fleet) judge() []history.Violation {
	f.t.Helper()
	defer f.keepEvidence()
	for _, r := range f.running("") {
		if err := r.Died(); err != nil {
			f.t.Errorf("%s exited: %v", r.name, err)
		}
	}
	// Whatever led to a write is in the history before the write is in the audit log.
	f.past.Gone, f.past.Writes, f.past.Claims = f.gone(), f.writes(), f.claims()
	past := f.history()
	violations := past.Check()
	if runs := past.Runs; len(runs) > 0 && !slices.ContainsFunc(runs, func(r *history.Run) bool { return past.Claims[r.Saw.Version] != "" }) {
		f.t.Error("the audit log shows the claim of no run")
	}
	for _, v := range violations[:min(len(violations), 20)] {
		f.t.Errorf("violated %s", v)
	}
	return violations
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

func (f *fleet) acceptedWrites() []sandbox.Request {
	return f.cluster.Writes(f.t, sandbox.Filter{Namespace: f.namespace, Resource: "configmaps", Succeeded: true})
}

func (f *fleet) resultOf(request sandbox.Request) history.Copy {
	var result corev1.ConfigMap
	harness.Must(f.t, json.Unmarshal(request.Response, &result))
	return subject.CopyOf(&result)
}

// claims returns the claim in each version of an object that the audit log has.
func (f *fleet) claims() map[uint64]string {
	claims := map[uint64]string{}
	for _, request := range f.acceptedWrites() {
		result := f.resultOf(request)
		claims[result.Version] = result.Claim
	}
	return claims
}

// writes returns what the audit log has of the processes' writes to objects.
func (f *fleet) writes() (writes []history.Write) {
	for _, request := range f.acceptedWrites() {
		if !slices.ContainsFunc(f.replicas, func(r *replica) bool { return r.name == request.UserAgent }) {
			continue
		}
		w := history.Write{Process: request.UserAgent, Span: history.Span{From: request.Received, To: request.Completed}, Result: f.resultOf(request)}
		// The library sends JSON patches, which are lists, and runs send merge patches.
		var operations []struct{ Op, Path string }
		if json.Unmarshal(request.Body, &operations) != nil {
			var patch corev1.ConfigMap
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
