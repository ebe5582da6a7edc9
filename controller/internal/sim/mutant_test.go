package sim

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var mutants = flag.Bool("sim.mutants", false, "remove safeguards from the library, and expect each removal to be noticed")

const engineDir = "controller/internal/engine/"

// A mutant is the library without one safeguard. It exists only in an overlay.
type mutant struct{ safeguard, file, code, without string }

// test runs a package's tests on the mutant, and logs the line that catches it.
func (m mutant) test(t *testing.T, verdict string, args ...string) {
	if !*mutants {
		t.Skip(`it builds the library anew: run "make sim-mutants"`)
	}
	root, err := filepath.Abs("../../..")
	must(t, err)
	original, changed, overlay := filepath.Join(root, m.file), filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
	source, err := os.ReadFile(original)
	must(t, err)
	if strings.Count(string(source), m.code) != 1 {
		t.Fatalf("%s does not have %q exactly once: bring this table up to date", m.file, m.code)
	}
	must(t, os.WriteFile(changed, []byte(strings.Replace(string(source), m.code, m.without, 1)), 0o600))
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
	must(t, err)
	must(t, os.WriteFile(overlay, replace, 0o600))

	out, err := exec.CommandContext(t.Context(), "go", append([]string{"test", "-C", root, "-overlay", overlay, "-vet=off", "-timeout=0"}, args...)...).CombinedOutput()
	caught := regexp.MustCompile(verdict).Find(out)
	if err == nil || caught == nil {
		t.Fatalf("the removal was not caught:\n%s", out)
	}
	t.Logf("%s", caught)
}

func TestTheSimulationNoticesAMissingSafeguard(t *testing.T) {
	for _, m := range []mutant{
		{"fence", "sharding/pass.go", "switch err = g.check(now); {", "switch err = g.check(now); {\ncase p.life != nil:"},
		{"drain acknowledgement", "sharding/acknowledge.go", "a.Applied >= s.DrainAt", "true"},
		{"table of a partial acknowledgement", "sharding/acknowledge.go", "a.Seen >= s.DrainAt", "a.Seen > 0"},
		{"claim's test", "sharding/patch.go", "p := guard(o, o.Keys.Claim, o.Keys.Route,", "p := guard(o, o.Keys.Route,"},
		{"catch-up", "sharding/custody.go", "!c.fresh", "false"},
		{"revocation before a term ends", "sharding/takeover.go", `m.revokeDead(e, "its objects are routed elsewhere", now) || e.occupied(now)`, "false"},
		{"end of a container, as the only proof of death", "controller/internal/crashnote/pods.go", "return messages", "if pod.DeletionTimestamp != nil {\nreturn []string{pod.Status.Message}\n}\nreturn messages"},
		{"wait for the busy partitions of the dead", "sharding/health.go", ", Busy: i.death.busy}", "}"},
		{"note of a write in doubt", "sharding/activity.go", "inDoubt || ", "(inDoubt && false) || "},
		{"uid on a Lease update", "sharding/outbox.go", "o.serial++", `o.serial++; write.UID = ""`},
		{"memory of a plan that was started", "internal/rollout/step.go", "!slices.Contains(s.Offers, offer)", "s.State == RolledBack || !slices.Contains(s.Offers, offer)"},
		{"build of a percentage", "internal/rollout/canary.go", "return sameBuild(build, c.Build)", "return true"},
		{"rollback for failing objects", "internal/rollout/judge.go", "float64(ours.Failing) <= c.failingLimit(ours, theirs)", "true"},
	} {
		t.Run(m.safeguard, m.simulate)
	}
}

func (m mutant) simulate(t *testing.T) {
	m.test(t, `seed \d+ violates .*`, "./controller/internal/sim", "-run=TestHistories", "-sim.histories=20000", "-sim.shrink=false")
}

func TestTheSimulationNoticesAMissingSafeguardOfTheEngine(t *testing.T) {
	for _, m := range []mutant{
		{"store's copy for a call", engineDir + "call.go", "s.call(e.Controller, e.Copy)", "s.call(e.Controller, h.last)"},
		{"claim on a call's copy", engineDir + "call.go", " && s.kind.claimOf(stored) == s.holding.claim", ""},
		{"pause", engineDir + "call.go", " && !s.kind.paused(stored)", ""},
		{"pause of a namespace", "sharding/pass.go", "if paused || ", "if (paused && false) || "},
		{"claim on a hook's own read", engineDir + "call.go", "return ErrUnclaimed", "return nil"},
		{"last try after the limit", engineDir + "call.go", "e.began.AtLeast(since) >= limit", "s.now.AtLeast(since) >= limit"},
		{"last call for a controller with a backlog", engineDir + "holding.go", "&= s.kind.Deleters | s.holding.unfinalized", "&= (s.kind.Deleters | s.holding.unfinalized) & s.asked"},
		{"last call past a predicate", engineDir + "holding.go", "concerned = h.owedLastCall", "concerned &= h.owedLastCall"},
		{"one last call only", engineDir + "holding.go", "h.owedLastCall & s.kind.Releasers", "s.kind.Releasers"},
		{"call by each new owner", engineDir + "holding.go", "s.asked, s.holding.due = s.kind.All, s.kind.All", ""},
		{"live read before Deleted", engineDir + "cache.go", "case s.state == Missing && !sameObject(e.Copy, s.holding.last):", "case s.state == Missing:"},
		{"forgetting", engineDir + "step.go", "s.do(Forget{})", ""},
		{"root's pass for a follower", engineDir + "tracker.go", "case Follow:\n\t\t\t\tif e.Pass = t.Custody.Begin(now);", "case Follow:\nalone := host.Member().NewCustody(t.Partition, func() {})\nif !alone.Unclaimed(now) {\nalone = t.Custody\n}\nif e.Pass = alone.Begin(now);"},
		{"followers of a new root", engineDir + "verdict.go", "s.kind.All, true", "s.kind.All, false"},
		{"default environment for unclaimed work", "sharding/custody.go", ":= g.view.IsDefault() && g.view.owned", ":= g.view.owned"},
		{"finalizer of a stopped controller", engineDir + "kind.go", "&k.Deleters, &k.Releasers} {", "&k.Deleters, &k.Releasers, &k.Finalizers} {"},
		{"acknowledgement of a postponed drain", "sharding/publish.go", ".union(m.postponed), now)", ", now)"},
		{"wait for Released before an exit", "sharding/member.go", " && !m.gate.hasObjects()", ""},
	} {
		t.Run(m.safeguard, m.simulate)
	}
}

// These races are too rare for 20,000 histories to be sure of them.
func TestAScriptNoticesAMissingSafeguard(t *testing.T) {
	for _, m := range []mutant{
		{"catch-up after a release in doubt", "sharding/custody.go", "c.stage == vacant && !c.workEnded(now):", "c.stage == vacant && c.fresh && !c.workEnded(now):"},
		{"new try after a refused read", engineDir + "call.go", "case e.Outcome == Cancelled, errors.Is(e.Err, ErrUnclaimed):", "case e.Outcome == Cancelled:"},
		{"new try when a successor waits", engineDir + "cache.go", "begunToTerminate || (!ours && !same)", "begunToTerminate"},
	} {
		t.Run(m.safeguard, func(t *testing.T) { m.test(t, `G\d at .*`, "./controller/internal/sim", "-run=TestScripts") })
	}
}

// Two of those safeguards have a second half in the I/O, which the simulation lacks.
func TestTheUnitTestsNoticeAMissingSafeguard(t *testing.T) {
	for _, m := range []mutant{
		{"fence in the transport", "sharding/fence.go", "if pass == nil {", "if true {"},
		{"fence before the first byte", "sharding/sending.go", "_ = doomed.Close()", ""},
		{"uid in the request", "lease/record.go", "r.UID,", `"",`},
	} {
		t.Run(m.safeguard, func(t *testing.T) {
			m.test(t, `--- FAIL: \S+`, "./"+filepath.Dir(m.file), "-failfast")
		})
	}
}
