package faults

import (
	"flag"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

var mutants = flag.Bool("mutants", false, "remove safeguards from the library, and expect the checker to notice")

// An ordinary run only checks that each mutant still fits its file.
func TestTheCheckerNoticesAMissingSafeguard(t *testing.T) {
	for _, m := range []struct{ safeguard, file, code, without, scenario, guarantee string }{
		{
			"fence in the transport", "controller/internal/shardmanager/new.go", "return m.recorder.Transport(m.marks.Transport(fence.Transport(next, m.clock, m.permitFor)))",
			"_ = fence.Transport; return m.recorder.Transport(m.marks.Transport(next))",
			"TestAFrozenOwnerLandsNoLateWrite", "G1",
		},
		{
			"catch-up by a read", "controller/internal/engine/verdict.go", "e.Copy.GetResourceVersion()", `"1"`,
			"TestANewOwnerWaitsForItsCacheToCatchUp", "G5",
		},
		{
			"catch-up by a list", "controller/internal/driver/watch.go", "d.Store.Feeds.CaughtUp(d.Example, mark)", "true",
			"TestANewOwnerWaitsForItsCacheToCatchUp", "G5",
		},
		{
			"drain acknowledgement", "internal/protocol/format/table.go", "a.Applied >= s.DrainAt", "true",
			"TestAPartitionMovesOnlyOnceItsOwnerHasHeard", "G1",
		},
		{
			"wait for a vanished Lease", "internal/protocol/liveness/sighting.go", "s.gone && expired", "s.gone",
			"TestEverythingRecoversFromDeletedLeases", "G1",
		},
		{
			"finalizer", "internal/protocol/decision/object.go", "add = o.Finalized", "add = false",
			"TestProbesFollowTheLease", "G3",
		},
	} {
		t.Run(m.safeguard, func(t *testing.T) {
			t.Parallel()
			path := harness.Root(t, m.file)
			source := harness.ReadFile(t, path)
			if strings.Count(source, m.code) != 1 {
				t.Fatalf("%s does not have %q exactly once: bring this table up to date", m.file, m.code)
			}
			if !*mutants {
				t.Skip(`it builds the library anew: run "make faults-mutants"`)
			}
			program := buildWith(t, map[string]string{path: strings.Replace(source, m.code, m.without, 1)})
			scenario := exec.CommandContext(t.Context(), program, "-all", "-etcd", *etcd, "-test.run", "^"+m.scenario+"$")
			// A partitioned cache has no old copy of what it is about to get.
			scenario.Env = append(os.Environ(), "ENVSHARD_CACHE=full")
			out, _ := scenario.CombinedOutput()
			verdict := regexp.MustCompile("violated " + m.guarantee + ".*").Find(out)
			if verdict == nil {
				t.Fatalf("%s found no violation of %s:\n%s", m.scenario, m.guarantee, out)
			}
			t.Logf("%s %s", verdict, regexp.MustCompile(`\d+ of \d+ stale writes landed`).Find(out))
		})
	}
}
