package courier

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// diff runs "envshard diff" on the namespace's Tokens, and checks that each write was a dry run.
func (s *space) diff(code int, command ...string) (output string, took time.Duration) {
	s.Helper()
	user := "diff-" + s.name
	cmd := cluster.Command(s.T, cluster.AsAdmin(s.T, user), cluster.Build(s.T, harness.Envshard),
		append([]string{"diff", "tokens", "--namespace", s.name, "--request-timeout=1m", "--"}, command...)...)
	began := time.Now()
	result := harness.Run(s.T, cmd)
	took = time.Since(began)
	if result.Code != code {
		s.Fatalf("got the exit code %d, want %d:\n%.3000s%s", result.Code, code, result.Stdout, result.Stderr)
	}
	writes := cluster.Writes(s.T, sandbox.Filter{User: user})
	if len(writes) == 0 {
		s.Fatal("the audit log lacks even courier's questions about its permissions")
	}
	for _, write := range writes {
		if !strings.Contains(write.URI, "dryRun=All") || write.Subresource == "token" {
			s.Fatalf("this is no dry run: %s", write)
		}
	}
	return result.Stdout, took
}

// buildWith builds courier with one text in one file replaced.
func buildWith(t *testing.T, file, old, replacement string) string {
	t.Helper()
	dir, original := t.TempDir(), harness.Root(t, file)
	changed, overlay, program := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "courier")
	content, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(overlay, content, 0o600))
	harness.Must(t, os.WriteFile(changed, []byte(strings.Replace(harness.ReadFile(t, original), old, replacement, 1)), 0o600))
	args := slices.Concat([]string{"build", "-C", harness.Root(t), "-overlay", overlay, "-o", program}, harness.BuildFlags(), []string{harness.Courier})
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return program
}

func TestDiffOfSettledTokens(t *testing.T) {
	if !*fullSize {
		t.Parallel() // At full size it compares times, and needs the machine to itself.
	}
	count, environment := scale(10, 1000), newEnvironment()
	unchanged, changed := cluster.Build(t, harness.Courier), buildWith(t, "internal/courier/problem.go", `"Issued"`, `"Delivered"`)
	production, s := start(t, environment), newSpace(t, environment)
	s.account("builder")
	var tokens []*v1alpha1.Token
	for i := range count {
		tokens = append(tokens, s.accountToken(fmt.Sprint("token-", i), "builder"))
	}
	awaitAll := func(reason string) {
		for _, token := range tokens {
			s.await(token, "Ready", reason)
		}
	}
	awaitAll("Issued")
	byProduction := s.writes("")
	byProduction.Since = time.Now()

	output, tookUnchanged := s.diff(0, unchanged)
	s.must(is(output, fmt.Sprintf("Reconciled %d of %[1]d objects: 0 to create, 0 to change, 0 to delete.\n", count)))

	output, tookChanged := s.diff(1, changed)
	lines := regexp.MustCompile(`(?m)^[-+] .*\n`).FindAllString(output, -1)
	if strings.Join(lines, "") != strings.Repeat("-    reason: Issued\n+    reason: Delivered\n", count) {
		t.Fatalf("want only the reason to differ, in each Token:\n%.3000s", output)
	}
	cluster.ExpectWrites(t, byProduction, 0)
	if !*fullSize {
		return
	}

	for _, c := range []struct {
		name, program string
		diff          time.Duration
	}{{"unchanged", unchanged, tookUnchanged}, {"changed", changed, tookChanged}} {
		production.Terminate()
		address := harness.FreeAddress(t)
		cmd := cluster.Command(t, cluster.AsAdmin(t, environment), c.program,
			"--environment="+environment, "--metrics-bind-address="+address, "--metrics-secure=false", "--health-probe-bind-address=0")
		began := time.Now()
		production = &instance{harness.Spawn(t, c.name, cmd), environment, address}
		production.AwaitLog("Starting workers")
		// Each Token watches its account from early in its first reconcile.
		production.awaitMetric(t, count, "envshard_informer_pool_watches")
		took := time.Since(began)
		t.Logf("%s: diff took %s, and courier %s to start and reconcile: %.2f times", c.name, c.diff, took, c.diff.Seconds()/took.Seconds())
		if c.diff > 2*took {
			t.Errorf("%s: want at most twice", c.name)
		}
	}
	awaitAll("Delivered")
}

func TestAShadowCallsNoIssuer(t *testing.T) {
	t.Parallel()
	issuer, environment := newIssuer(t), newEnvironment()
	courier := cluster.Build(t, harness.Courier)
	cluster.Build(t, harness.Envshard)
	production, s := start(t, environment, issuer.flag()), newSpace(t, environment)
	client := issuer.credentials(s, time.Hour)
	edited, deleted := s.oauth2Token("edited"), s.oauth2Token("deleted")
	s.await(edited, "Ready", "Issued")
	s.await(deleted, "Ready", "Issued")
	texts := []string{s.awaitText("edited", ""), s.awaitText("deleted", ""), client.secret}

	// With production frozen, there is work left for the shadow.
	production.Send(syscall.SIGSTOP)
	s.patch(edited, `{"spec":{"oauth2":{"scopes":["more"]}}}`)
	s.delete(deleted)
	s.accountToken("new", s.account("builder").Name)
	calls := len(client.called(""))

	output, _ := s.diff(1, courier, issuer.flag(), "--revoke-replaced-after=0")
	for _, want := range []string{"would update secret/edited", "+  token: '*** (after)'", "would delete secret/deleted", "would create secret/new", "+    reason: Issued"} {
		if !strings.Contains(output, want) {
			t.Errorf("want %q in:\n%s", want, output)
		}
	}
	if slices.ContainsFunc(append(texts, "stand-in"), func(text string) bool { return strings.Contains(output, text) }) {
		t.Errorf("a token is in:\n%s", output)
	}
	if got := len(client.called("")); got != calls || client.live() != 2 {
		t.Errorf("the issuer got %d calls from the shadow, and has %d live tokens of 2", got-calls, client.live())
	}
	s.must(is(s.awaitText("deleted", ""), texts[1]))
}
