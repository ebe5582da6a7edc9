package sim

import (
	"encoding/json"
	"flag"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

var (
	mutants = flag.Bool("sim.mutants", false, "remove safeguards from the library, and expect each removal to be noticed")
	sought  = flag.String("sim.guarantee", "", "the guarantee that a mutant is to break")
)

const (
	engineDir   = "controller/internal/engine/"
	protocolDir = "internal/protocol/"
)

// A mutant is the library without one safeguard. It exists only in an overlay.
type mutant struct{ safeguard, file, code, without string }

// test runs a package's tests on the mutant, and logs the line that catches it.
// An ordinary run only checks that the mutant still fits its file.
func (m mutant) test(t *testing.T, verdict string, args ...string) {
	root, err := filepath.Abs("../../..")
	must(t, err)
	original, changed, overlay := filepath.Join(root, m.file), filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
	source, err := os.ReadFile(original)
	must(t, err)
	if strings.Count(string(source), m.code) != 1 {
		t.Fatalf("%s does not have %q exactly once: bring this table up to date", m.file, m.code)
	}
	if !*mutants {
		t.Skip(`it builds the library anew: run "make sim-mutants"`)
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
		{"fence", protocolDir + "fence/permit.go", "switch err = s.check(now); {", "switch err = s.check(now); {\ncase p.life != nil:"},
		{"drain acknowledgement", protocolDir + "format/table.go", "a.Applied >= s.DrainAt", "true"},
		{"table of a partial acknowledgement", protocolDir + "format/table.go", "a.Seen >= s.DrainAt", "a.Seen > 0"},
		{"claim's test", protocolDir + "decision/patch.go", "p := guard(o, o.Keys.Claim, o.Keys.Route,", "p := guard(o, o.Keys.Route,"},
		{"catch-up", engineDir + "next.go", "!p.caughtUp", "false"},
		{"revocation before a term ends", protocolDir + "member/takeover.go", `t.outbox.revokeDead(e, t.id, "its objects are routed elsewhere", now) || e.Occupied(now)`, "false"},
		{"wait for the busy partitions of the dead", protocolDir + "planner/fitness.go", ", Busy: i.CrashNote.Busy}", "}"},
		{"note of a write in doubt", protocolDir + "fence/activity.go", "inDoubt || ", "(inDoubt && false) || "},
		{"uid on a Lease update", protocolDir + "member/outbox.go", "o.serial++", `o.serial++; write.UID = ""`},
		{"memory of a plan that was started", "internal/rollout/step.go", "!slices.Contains(s.Offers, offer)", "s.State == RolledBack || !slices.Contains(s.Offers, offer)"},
		{"build of a percentage", "internal/rollout/canary.go", "return sameBuild(build, c.Build)", "return true"},
		{"rollback for failing objects", "internal/rollout/judge.go", "float64(ours.Failing) <= c.failingLimit(ours, theirs)", "true"},
	} {
		t.Run(m.safeguard, m.simulate)
	}
}

func (m mutant) simulate(t *testing.T) { m.breaks(t, "TestSomeSeedBreaksIt") }

// breaks expects a search to find the very guarantee broken that the manual names for the mutant.
func (m mutant) breaks(t *testing.T, search string) {
	manual, err := os.ReadFile("../../../docs/contributing/testing.md")
	must(t, err)
	row := regexp.MustCompile(`(?m)^\| ([^|]+) \| (?:[^|]*; )?the ` + regexp.QuoteMeta(m.safeguard) + `(?:;| \|)`).FindSubmatch(manual)
	if row == nil {
		t.Fatalf("docs/contributing/testing.md does not say what the simulation finds without %q", "the "+m.safeguard)
	}
	guarantee := string(row[1])
	m.test(t, `breaks `+guarantee+` at .*`, "./controller/internal/sim", "-run="+search, "-sim.guarantee="+guarantee)
}

// search fails at the first script that breaks the guarantee that is sought. It is for mutants.
func search(t *testing.T, scripts iter.Seq2[string, Script]) {
	if *sought == "" {
		t.Skip(`"make sim-mutants" runs it on each mutant`)
	}
	others := map[string]int{}
	for name, script := range scripts {
		if v := Run(script).Violation; v != nil && v.Guarantee == *sought {
			t.Fatalf("%s breaks %v", name, v)
		} else if v != nil {
			// A mutant that breaks another guarantee so often will not get to this one.
			if others[v.Guarantee]++; others[v.Guarantee] == 200 {
				break
			}
		}
	}
	t.Errorf("nothing breaks it, and other guarantees were broken so often: %v", others)
}

func TestSomeSeedBreaksIt(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	search(t, func(yield func(string, Script) bool) {
		for seed := uint64(1); seed <= 20000 && yield(fmt.Sprint("seed ", seed), Generate(seed)); seed++ {
		}
	})
}

func TestSomeScriptBreaksIt(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	must(t, err)
	search(t, func(yield func(string, Script) bool) {
		for offset := range uint64(8) {
			for _, file := range files {
				text, err := os.ReadFile(file)
				must(t, err)
				script, err := Parse(string(text))
				must(t, err)
				// A failed expectation would end the script before a guarantee is broken.
				script.Commands = slices.DeleteFunc(script.Commands, func(c Command) bool { return c[0] == "expect" })
				if script.Seed += offset; !yield(file, script) {
					return
				}
			}
		}
	})
}

func TestTheSimulationNoticesAMissingSafeguardInTrouble(t *testing.T) {
	for _, m := range []mutant{
		{"list beside a late watch", protocolDir + "member/observer.go", "out.List = &Listing{", "_ = &Listing{"},
		{"patience with slow renewals", protocolDir + "liveness/hold.go", "max(now.AtMost(h.storedAt), now.AtMost(h.informedAt))", "now.AtMost(h.deadline.renewed.from)"},
		{"room that is made under a quota", protocolDir + "member/member.go", "m.cleaner.makeRoom(now)", ""},
		{"end after a restore", protocolDir + "member/member.go", "if m.observer.restored {", "if false {"},
		{"work despite a refused claim", engineDir + "next.go", "o.despiteRefusal(decision.Decide(object, view, now), object, locked, now)", "decision.Decide(object, view, now)"},
		{"reservation", protocolDir + "decision/decide.go", "case ours && v.Reserved:", "case false:"},
	} {
		t.Run(m.safeguard, m.simulate)
	}
}

func TestTheSimulationNoticesAMissingSafeguardOfAdoption(t *testing.T) {
	for _, m := range []mutant{
		{"wait for a reconcile that ignores its context", protocolDir + "fence/drain.go", "&& a.running == 0", "&& (a.running == 0 || a.permit == nil)"},
		{"end of a process whose work overruns", protocolDir + "member/member.go", "m.failure = fence.ErrOverrun\n\t\treturn m.Step(now)", ""},
		{"turns of versions that place a controller differently", protocolDir + "member/join.go", "j.clash = j.placementClash(now)", ""},
		{"return of an erased route", protocolDir + "decision/patch.go", ".putBack(o)", ""},
	} {
		t.Run(m.safeguard, m.simulate)
	}
}

func TestTheSimulationNoticesAMissingSafeguardOfTheEngine(t *testing.T) {
	for _, m := range []mutant{
		{"store's copy for a call", engineDir + "call.go", "s.call(e.Controller, e.Copy)", "s.call(e.Controller, h.last)"},
		{"claim on a call's copy", engineDir + "call.go", " && s.kind.claimOf(stored) == s.owned.claim", ""},
		{"pause", engineDir + "call.go", " && !s.kind.paused(stored)", ""},
		{"pause of a namespace", protocolDir + "fence/permit.go", "if paused || ", "if (paused && false) || "},
		{"last try after the limit", engineDir + "call.go", "e.began.AtLeast(since) >= limit", "s.now.AtLeast(since) >= limit"},
		{"last call for a controller with a backlog", engineDir + "owned.go", "&= s.kind.Deleters | s.owned.unfinalized", "&= (s.kind.Deleters | s.owned.unfinalized) & s.asked"},
		{"last call past a predicate", engineDir + "owned.go", "concerned = h.owedLastCall", "concerned &= h.owedLastCall"},
		{"limit of one last call", engineDir + "owned.go", "h.owedLastCall & s.kind.Releasers", "s.kind.Releasers"},
		{"call by each new owner", engineDir + "owned.go", "s.asked, s.owned.due = s.kind.All, s.kind.All", ""},
		{"live read before Deleted", engineDir + "cache.go", "case s.state == Missing && !sameObject(e.Copy, s.owned.last):", "case s.state == Missing:"},
		{"forgetting of what is gone", engineDir + "step.go", "s.do(Forget{})", ""},
		{"root's permit for a follower", engineDir + "tracker.go", "case Follow:\n\t\t\t\tif e.Permit = t.Access.Begin(now);", "case Follow:\nalone := host.Member().Fence().NewAccess(t.Partition, func() {})\nif !alone.Unclaimed(now) {\nalone = t.Access\n}\nif e.Permit = alone.Begin(now);"},
		{"followers of a new root", engineDir + "verdict.go", "s.kind.All, true", "s.kind.All, false"},
		{"default environment for unclaimed work", protocolDir + "fence/access.go", ":= s.view.IsDefault() && s.view.Partitions()", ":= s.view.Partitions()"},
		{"finalizer of a stopped controller", engineDir + "kind.go", "&k.Deleters, &k.Releasers} {", "&k.Deleters, &k.Releasers, &k.Finalizers} {"},
		{"acknowledgement of a postponed drain", protocolDir + "member/publish.go", ".Union(m.drains.postponed), now)", ", now)"},
		{"wait for Released before an exit", protocolDir + "member/member.go", " && !m.fence.HasObjects()", ""},
	} {
		t.Run(m.safeguard, m.simulate)
	}
}

// These races are too rare for 20,000 histories to be sure of them.
func TestAScriptNoticesAMissingSafeguard(t *testing.T) {
	for _, m := range []mutant{
		{"catch-up after a release in doubt", engineDir + "next.go", " && !locked.WorkEnded(now):", " && p.caughtUp && !locked.WorkEnded(now):"},
		{"notice of a reservation", protocolDir + "fence/reservation.go", ">= notice", ">= 0*notice"},
		{"end of a false proof of death", protocolDir + "crash/detector.go", "case outlivesProof(i, e):", "case false:"},
		{"wide watch when a leader is silent", protocolDir + "member/narrowing.go", "n.missedAt = new(now)", ""},
		{"reservation that is never quiet", protocolDir + "member/narrowing.go", `r.Reserved != "" || `, ""},
		{"end of a container, as the only proof of death", "controller/internal/crashnote/pods.go", "return messages", "if pod.DeletionTimestamp != nil {\nreturn []string{pod.Status.Message}\n}\nreturn messages"},
		{"Lease that a leader keeps for its work", protocolDir + "member/renew.go", " && !m.fence.Leads()", ""},
		{"note of a leader's reconcile", protocolDir + "fence/overrun.go", "s.countLeaderWork(delta)", ""},
		{"note of a leader's write in doubt", protocolDir + "fence/activity.go", " || w.unknownLeaderWrite != nil", ""},
		{"wait for erased marks", protocolDir + "decision/erasure.go", "now.AtLeast(e.SeenAt) < e.Patience:", "false:"},
		{"wait of a follower that changes hands", engineDir + "followercall.go", "h.waits && left > 0", "false"},
		{"wait for a root that went unseen", engineDir + "followercall.go", "placed.Orphaned && f.partitioned && view.HasOther", "false && view.HasOther"},
		{"notice of a follower that is finishing", engineDir + "followercall.go", "case finishingElsewhere:", "case false:"},
		{"memory of a follower's deletion", engineDir + "followers.go", "record.standing != gone, record.standing != unseen", "record.standing != gone, false"},
		{"claim on a hook's own read", engineDir + "call.go", "return ErrUnclaimed", "return nil"},
		{"new try after a refused read", engineDir + "call.go", "case e.Outcome == Cancelled, errors.Is(e.Err, ErrUnclaimed):", "case e.Outcome == Cancelled:"},
		{"new call after a refused read", engineDir + "call.go", "s.do(Enqueue{Only(e.Controller), pollEvery, Changed})", ""},
		{"version in the name of a change", engineDir + "followercall.go", ` + "@" + root.GetResourceVersion()`, ""},
		{"look back after a move", engineDir + "erasure.go", "l.early || ", ""},
		{"look back in the default environment", engineDir + "erasure.go", "if s.kind.Partitioned &&", "if s.kind.Partitioned && !s.kind.Config.IsDefault() &&"},
		{"memory of an erasure outside the filter", engineDir + "cache.go", "s.state == Unowned && s.erasure != nil", "false"},
		{"wait for a root that the cache never had", engineDir + "followercall.go", "view.OthersPartitionDifferently()", "false"},
		{"new try when a successor waits", engineDir + "cache.go", "begunToTerminate || (!ours && !same)", "begunToTerminate"},
	} {
		t.Run(m.safeguard, func(t *testing.T) { m.breaks(t, "TestSomeScriptBreaksIt") })
	}
}

// Two of those safeguards have a second half in the I/O, which the simulation lacks.
func TestTheUnitTestsNoticeAMissingSafeguard(t *testing.T) {
	for _, m := range []mutant{
		{"fence in the transport", protocolDir + "fence/transport.go", "if permit == nil {", "if true {"},
		{"fence before the first byte", protocolDir + "fence/sending.go", "_ = doomed.Close()", ""},
		{"uid in the request", "lease/record.go", "r.UID,", `"",`},
	} {
		t.Run(m.safeguard, func(t *testing.T) {
			m.test(t, `--- FAIL: \S+`, "./"+protocolDir+"fence", "./"+protocolDir+"leaseclient", "-failfast")
		})
	}
}
