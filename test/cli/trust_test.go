package cli

import (
	"strings"
	"testing"

	"envshard.dev/envshard/internal/protocol/format"
)

func TestOnlyTheFlagOrAClaimVouchesForALease(t *testing.T) {
	s := newSite(t)
	s.create("ci")
	// A stranger's Lease would have the CLI write an annotation of their choosing.
	stranger, keys := cluster.Namespace(t), format.DefaultKeys(s.name)
	keys.Route = "example.com/approved"
	s.forgeEnvironment(stranger, "yes", keys)

	for _, line := range []string{"route token/ci yes", "route ns/" + s.name + " yes", "borrow token/ci -e laptop", "borrow ns/" + s.name + " -e laptop", "borrow -l initial=z -e laptop"} {
		s.refuse(line, "anybody may create a Lease", "--lease-namespace "+stranger)
	}
	s.refuse("release token/ci --yes", "needs --lease-namespace")
	expectText(t, s.run("explain token/ci").Stderr, "anybody may create a Lease")
	expectText(t, s.run("rbac").Stderr, "anybody may create a Lease")
	s.expectNoWrite()

	// Once the object has a claim, that picks the real Leases from the two.
	s.start("prod")
	s.await("prod", "ci")
	expectText(t, s.run("status").Stderr, "has Leases in both")
	s.refuse("route token/ci yes", `no environment "yes"`)
	s.run("route token/ci nowhere --force")
	s.await("", "ci")
	if advice := s.run("status").Stdout; strings.Contains(advice, "--lease-namespace "+stranger) {
		t.Errorf("a command to paste vouches for the stranger:\n%s", advice)
	}
	expectEqual(t, "the stranger's annotation", s.get("ci").Annotations[keys.Route], "")

	// Without one, it takes the user's word.
	s.refuse("route token/ci prod", "several operators fit")
	s.run("route token/ci prod" + s.named())
	s.expectHolder("prod", "ci")
}
