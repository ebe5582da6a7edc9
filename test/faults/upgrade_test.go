package faults

import (
	"bytes"
	"flag"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/subject"
)

// releases has the commits of those that the working tree must run beside: the last one.
var releases = []string{
	"0571e7a",
}

var upgrade = flag.Bool("upgrade", false, "build the releases from git's history, and run each beside the working tree")

func TestTheWorkingTreeRunsBesideEveryRelease(t *testing.T) {
	if !*upgrade {
		t.Skip(`it builds every release: run "make test-upgrade"`)
	}
	for _, commit := range releases {
		t.Run(commit, func(t *testing.T) {
			released := buildRelease(t, commit)
			for _, cache := range []string{"full", "partitioned"} {
				t.Run("rolling update/"+cache, func(t *testing.T) { updateAndRollBack(t, released, "--cache="+cache) })
				t.Run("handover/"+cache, func(t *testing.T) { handOverBetweenVersions(t, released, "--cache="+cache) })
			}
			t.Run("crowd", func(t *testing.T) { crowdOfBothVersions(t, released) })
			t.Run("crash while it follows", func(t *testing.T) { crashBesideAFollower(t, released) })
			t.Run("crash while it leads", func(t *testing.T) { crashUnderALeader(t, released) })
		})
	}
}

// buildRelease builds this package's test binary as it was at a commit. So package
// subject's flags and package history's events must stay compatible with that one's.
func buildRelease(t *testing.T, commit string) (program string) {
	dir := t.TempDir()
	archive, program := filepath.Join(dir, "release.tar"), filepath.Join(dir, "faults.test")
	for _, args := range [][]string{
		{"git", "-C", harness.Root(t), "archive", "--output", archive, commit},
		{"tar", "-xf", archive, "-C", dir},
		{"go", "test", "-C", filepath.Join(dir, "test"), "-c", "-vet=off", "-ldflags=-s -w", "-o", program, "./faults"},
	} {
		if out, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("cannot build the release %s, which takes a clone with its full history: %q: %v\n%s", commit, args, err, out)
		}
	}
	return program
}

func updateAndRollBack(t *testing.T, released, cache string) {
	f := quick(t, endlessLease)
	defer f.judge()
	current := f.program
	f.program = released
	f.populate("")
	for range 3 {
		f.join("prod", cache)
	}
	f.settle()

	since := time.Now()
	f.rollOut(current, cache)
	f.rollOut(released, cache)
	for _, write := range f.libraryWrites(since) {
		t.Errorf("the library in %s wrote %s: %s", write.UserAgent, write.Name, write.Body)
	}
}

// rollOut replaces the replicas one by one, as a Deployment does, while every object
// changes. The leader goes last, so that it leads replicas of the other version.
func (f *fleet) rollOut(program string, flags ...string) {
	f.t.Helper()
	f.program = program
	leader := f.leader("prod")
	followers := slices.DeleteFunc(f.running("prod"), func(r *replica) bool { return r == leader })
	for _, old := range append(followers, leader) {
		f.start("prod", flags...)
		f.change(f.names()...)
		f.settle()
		if now := f.leader("prod"); now != leader {
			f.t.Fatalf("%s leads in place of %s", now.name, leader.name)
		}
		f.change(f.names()...)
		old.Send(syscall.SIGTERM)
		f.change(f.names()...)
		old.awaitExit()
		f.settle()
	}
}

func (f *fleet) leader(environment string) *replica {
	f.t.Helper()
	e, running := f.environment(environment), f.running(environment)
	i := slices.IndexFunc(running, func(r *replica) bool { return r.in(e).ID == e.Leader })
	if i < 0 {
		f.t.Fatalf("the leader of %s is %q, which is not running", environment, e.Leader)
	}
	return running[i]
}

// libraryWrites returns the processes' writes to objects, refused ones included,
// other than those that a reconcile made.
func (f *fleet) libraryWrites(since time.Time) []sandbox.Request {
	return f.cluster.Writes(f.t, sandbox.Filter{Namespace: f.namespace, Resource: "configmaps", Since: since, Where: func(request sandbox.Request) bool {
		return slices.ContainsFunc(f.replicas, func(r *replica) bool { return r.name == request.UserAgent }) &&
			!bytes.Contains(request.Body, []byte(`"`+subject.By+`":`))
	}})
}

func handOverBetweenVersions(t *testing.T, released, cache string) {
	f := quick(t, endlessLease)
	defer f.judge()
	f.join("laptop", cache)
	f.program = released
	f.join("prod", cache)
	ours, theirs := f.populate("prod"), f.populate("laptop")
	f.settle()

	f.route("laptop", ours...)
	f.route("prod", theirs...)
	f.settle()
	// Each version cleans up under the finalizer that the other added.
	f.delete(f.names()...)
	f.settle()
}

// joinInPod starts a replica that keeps a crash note. crash kills it, and reports that as a kubelet does.
func (f *fleet) joinInPod() (r *replica, crash func()) {
	log := harness.NewTerminationLog(f.t, f.cluster, f.namespace)
	r = f.join("prod", "--crash-note", log.Path)
	return r, func() {
		r.kill()
		log.Report()
	}
}

// The Lease never runs out, so only the proof can give the release the dead replica's objects.
func crashBesideAFollower(t *testing.T, released string) {
	f := quick(t, endlessLease)
	defer f.judge()
	f.create(20, "", idle())
	_, crashLeader := f.joinInPod()
	f.joinInPod()
	f.program = released
	f.join("prod")
	f.settle()
	crashLeader()
	f.change(f.names()...)
	f.settle()
}

func crashUnderALeader(t *testing.T, released string) {
	f := quick(t, defaultLease)
	defer f.judge()
	f.populate("")
	current := f.program
	f.program = released
	f.join("prod")
	f.program = current
	f.joinInPod()
	victim, crash := f.joinInPod()
	f.settle()
	f.expectTakeover(victim, victim.objects(), crash)
	f.settle()
}

// The release hears every renewal, and is heard by all. It must also lead instances that are quiet.
func crowdOfBothVersions(t *testing.T, released string) {
	f := quick(t, defaultLease)
	defer f.judge()
	f.create(60, "", idle())
	current := f.program
	f.program = released
	leader := f.join("prod")
	f.join("prod")
	f.program = current
	for range 5 {
		f.join("prod")
	}
	f.settle()
	var narrow *replica
	f.await("a narrow watch", func() error {
		at := slices.IndexFunc(f.replicas, (*replica).watchesNarrowly)
		narrow = f.replicas[max(at, 0)]
		return harness.Expect(at >= 0, "there is none")
	})
	for _, victim := range []*replica{narrow, leader} {
		f.expectTakeover(victim, victim.objects(), victim.kill)
		f.settle()
	}
}
