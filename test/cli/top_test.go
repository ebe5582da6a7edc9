package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/harness"
)

type load struct {
	Instances []struct {
		ID, Host                                                              string
		Objects, Queue                                                        int
		Utilization, ReconcilesPerSecond, ErrorsPerSecond, ConflictsPerSecond float64
	}
	Objects []struct {
		Object   struct{ Kind, Name string }
		Instance string
		Workers  float64
		Trigger  format.Trigger
	}
}

func (s *site) top() load {
	s.t.Helper()
	return decode[struct{ Operators []load }](s.t, s.run("top -o json").Stdout).Operators[0]
}

func TestWhichReplicaIsOverloaded(t *testing.T) {
	s := newSite(t)
	s.startWorker("prod")
	s.startWorker("prod")
	s.createMany("token", 20)
	// Three slow objects of one partition are too much for one worker, and no move can split them.
	var slow []string
	for i := 0; len(slow) < 3; i++ {
		if name := fmt.Sprint("slow-", i); format.PartitionOf(s.name, name, false) == 0 {
			slow = append(slow, name)
		}
	}
	s.create(slow...)

	var top load
	harness.Eventually(t, "top to show one replica as overloaded", func() error {
		top = s.top()
		busy, idle := top.Instances[0], top.Instances[1]
		return harness.Expect(busy.Utilization > 0.8 && busy.Queue > 0 && busy.ReconcilesPerSecond > 0 && idle.Utilization < 0.2 && idle.Queue == 0 &&
			busy.Objects+idle.Objects == 23 && len(top.Objects) >= 3, "got %+v", top)
	})
	expectEqual(t, "the overloaded replica", top.Instances[0].ID, s.explain(slow[0]).Owner.Instance)
	for _, o := range top.Objects[:3] {
		if !strings.HasPrefix(o.Object.Name, "slow-") || o.Object.Kind != "Token" || o.Instance != top.Instances[0].ID {
			t.Errorf("the busiest objects are %+v", top.Objects)
		}
	}

	watch := harness.Spawn(t, "top", s.command("top --watch"))
	harness.Eventually(t, "a second screen", func() error {
		return harness.Expect(strings.Count(watch.Logs(), "UTILIZATION") >= 2, "it has printed %s", watch.Logs())
	})
	watch.Terminate()
	expectText(t, watch.Logs(), "prod "+top.Instances[0].ID+" "+top.Instances[0].Host, "token/"+slow[0]+" in "+s.name)
	s.expectNoWrite()
}

// The symptom: two Tokens are reconciled over and over, and nobody edits either.
func TestWhyDoesThisObjectKeepReconciling(t *testing.T) {
	s := newSite(t)
	s.create("parent", "slow")
	child := &corev1.ConfigMap{}
	s.make("operator", "settings", child, s.get("parent"))
	s.startWorker("prod")

	// Something keeps editing the child.
	edits := 0
	await := func(line string, wants ...string) {
		harness.Eventually(t, line+" to say why", func() error {
			edits++
			s.write("meddler", child, fmt.Sprintf(`{"data":{"edits":"%d"}}`, edits))
			out := s.run(line).Stdout
			return harness.Expect(!slices.ContainsFunc(wants, func(want string) bool { return !regexp.MustCompile(want).MatchString(out) }), "it printed\n%s", out)
		})
	}
	await("top", `token/parent .* child changed: configmap/settings\n`, `token/slow .* timer\n`)
	await("top -o json", `"reason": "child changed",\s+"kind": "ConfigMap",\s+"namespace": "`+s.name+`",\s+"name": "settings"`, `"reason": "timer"\s+}`)
}

func TestTopShowsAReconcileThatHangs(t *testing.T) {
	s := newSite(t)
	s.create("hung")
	s.startWorker("prod")
	harness.Eventually(t, "top to show it on one worker", func() error {
		objects := s.top().Objects
		return harness.Expect(len(objects) == 1 && objects[0].Object.Name == "hung" && objects[0].Workers > 0.5 && objects[0].Trigger.Reason == "acquired", "got %+v", objects)
	})
}

func TestStatusNamesTheObjectsWhoseWritesMostlyConflict(t *testing.T) {
	s := newSite(t)
	s.create("stale", "sound")
	s.startWorker("prod")
	harness.Eventually(t, "status to name the Token", func() error {
		found := reasons(s.status().Problems)
		return harness.Expect(found == "WriteConflicts stale", "the problems are %q", found)
	})
	expectText(t, s.run("status").Stdout, "token/stale in "+s.name, `writes of "prod" to this Token got 409 Conflict`)
	if prod := s.top().Instances[0]; prod.ConflictsPerSecond == 0 || prod.ErrorsPerSecond == 0 {
		t.Errorf("top shows %+v", prod)
	}
}

func TestTextInALeaseStaysTextInTopAndCanary(t *testing.T) {
	s := newSite(t)
	s.forgeEnvironment(s.leaseNamespace, "prod", format.DefaultKeys(s.name))
	const hostile = "\x1b[2J\u009b\u202e\r"
	object := []format.ObjectCounts{{APIVersion: "a/v1", Kind: "K" + hostile, Namespace: hostile, Name: hostile, Counts: format.Counts{Milliseconds: 500, Reconciles: 20}}}
	object[0].Trigger = format.Trigger{Reason: hostile, Inferred: true, Kind: hostile, Namespace: "other" + hostile, Name: hostile}
	for name, work := range map[string]*format.Work{
		"prod.a": {Objects: 7, Queue: 3, Recent: format.Counts{Milliseconds: 10_000, Reconciles: 40, Errors: 3, Writes: 20, Conflicts: 10}, Busiest: object},
		"next.b": {Recent: format.Counts{Reconciles: 1}}, // In no time at all.
		"next.c": nil,
	} {
		record, err := json.Marshal(map[string]any{"format": 1, "role": "working", "host": hostile, "version": hostile, "stuck": hostile, "work": work})
		harness.Must(t, err)
		lease := s.forgedLease(s.leaseNamespace, name, record)
		lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(name[5:]), new(int32(600))
		cluster.Create(t, lease)
	}
	for _, line := range []string{"top -A --timeout 0s", "canary next --timeout 1s"} {
		for _, format := range []string{"", " -o json", " -o yaml"} {
			if result := s.run(line + format); strings.ContainsAny(result.Stdout+result.Stderr, "\x1b\u009b\u202e\r") || !strings.Contains(result.Stdout, "[2J") {
				t.Errorf("%s%s printed %q", line, format, result.Stdout+result.Stderr)
			}
		}
	}
	expectText(t, s.run("top -A --timeout 0s").Stdout, "unconfirmed,stuck 7 0% 3 4.0 0.3 2.0 1.0", "stuck - - - - - - -", " a 0.05 2.0 ", " in other", "(inferred)")
	s.expectShape("top", s.run("top -A --timeout 0s -o json").Stdout)
}

func TestTopReadsNoneOfManyObjects(t *testing.T) {
	alone(t, func(t *testing.T) {
		s, count := newSite(t), scale(10, 20_000)
		s.startWorker("prod")
		s.createMany("token", count)
		// Each wait has its own patience.
		for tenths := 1; tenths <= scale(1, 10); tenths++ {
			harness.Eventually(t, "prod to claim the Tokens", func() error {
				held := s.top().Instances[0].Objects
				return harness.Expect(held >= count*tenths/scale(1, 10), "it has %d", held)
			})
		}
		cmd, began := s.command("top"), time.Now()
		expectText(t, succeed(t, cmd).Stdout, fmt.Sprint(" ", count, " "))
		expectWithin(t, fmt.Sprint("top over ", count, " objects"), time.Since(began), 3*time.Second)

		s.spy(func(r *http.Request) {
			if r.URL.Path != "/version" && !strings.HasSuffix(r.URL.Path, "/leases") {
				t.Errorf("it asked for %s", r.URL)
			}
		})
		s.run("top")
	})
}
