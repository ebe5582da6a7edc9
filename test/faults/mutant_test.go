package faults

import (
	"flag"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

var mutants = flag.Bool("mutants", false, "remove safeguards from the library, and expect the checker to notice")

func TestTheCheckerNoticesAMissingSafeguard(t *testing.T) {
	if !*mutants {
		t.Skip(`it builds the library several times: run "make faults-mutants"`)
	}
	for _, m := range []struct{ safeguard, file, code, without, scenario, guarantee string }{
		{
			"fence", "sharding/fence.go", "if pass == nil ||", "if true ||",
			"TestAFrozenOwnerLandsNoLateWrite", "G1",
		},
		{
			"drain acknowledgement", "sharding/plan.go", "instance.applied >= s.DrainAt", "true",
			"TestAPartitionMovesOnlyOnceItsOwnerHasHeard", "G1",
		},
		{
			"catch-up", "sharding/custody.go", "!c.fresh", "false",
			"TestANewOwnerWaitsForItsCacheToCatchUp", "G5",
		},
		{
			"wait for a vanished Lease", "lease/sighting.go", "s.gone && expired", "s.gone",
			"TestEverythingRecoversFromDeletedLeases", "G1",
		},
		{
			"finalizer", "sharding/object.go", "add = o.Finalized", "add = false",
			"TestProbesFollowTheLease", "G3",
		},
	} {
		t.Run(m.safeguard, func(t *testing.T) {
			t.Parallel()
			path := harness.Root(t, m.file)
			source := read(t, path)
			if strings.Count(source, m.code) != 1 {
				t.Fatalf("%s does not have %q exactly once: bring this table up to date", m.file, m.code)
			}
			program := buildWith(t, map[string]string{path: strings.Replace(source, m.code, m.without, 1)})
			out, _ := exec.CommandContext(t.Context(), program, "-all", "-etcd", *etcd, "-test.run", "^"+m.scenario+"$").CombinedOutput()
			verdict := regexp.MustCompile("violated " + m.guarantee + ".*").Find(out)
			if verdict == nil {
				t.Fatalf("%s found no violation of %s:\n%s", m.scenario, m.guarantee, out)
			}
			t.Logf("%s", verdict)
		})
	}
}
