package courier

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"envshard.dev/envshard/deploy"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// A guide is docs/upgrading.md, and a reader's shell on a cluster like that of "envshard sandbox".
type guide struct {
	*testing.T
	cluster *harness.Cluster
	// dir stands for the checkout.
	dir string
	// unread is the page from the end of the last block that was taken.
	unread string
}

// next takes the page's next block in a language.
func (g *guide) next(language string) string {
	g.Helper()
	_, rest, found := strings.Cut(g.unread, "\n```"+language+"\n")
	if !found {
		g.Fatalf("the page has no further %s block", language)
	}
	block, unread, _ := strings.Cut(rest, "\n```\n")
	g.unread = "\n" + unread
	return block
}

// shell returns a command that runs the next block of commands, as a user of its own.
func (g *guide) shell(user, prefix string) *exec.Cmd {
	g.Helper()
	cmd := g.cluster.Command(g.T, g.cluster.AsAdmin(g.T, user), "sh", "-ec", prefix+g.next("sh"))
	cmd.Dir = g.dir
	cmd.Env = append(cmd.Env, "USER=jane", "PATH="+filepath.Join(g.dir, "bin")+string(filepath.ListSeparator)+os.Getenv("PATH"))
	return cmd
}

func (g *guide) run(user string, code int) string {
	g.Helper()
	cmd := g.shell(user, "")
	result := harness.Run(g.T, cmd)
	if result.Code != code {
		g.Fatalf("%s exited with %d, want %d:\n%s%s", cmd, result.Code, code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// spawn is for a block of one command that stays in the foreground.
func (g *guide) spawn(user string) *harness.Process {
	g.Helper()
	return harness.Spawn(g.T, user, g.shell(user, "exec "))
}

// expectShown compares an output with the page's next one, but for the times.
func (g *guide) expectShown(output string) {
	g.Helper()
	times := regexp.MustCompile(`(?m)^. *- lastTransitionTime: .*\n`)
	if shown := g.next("text") + "\n"; times.ReplaceAllString(shown, "") != times.ReplaceAllString(output, "") {
		g.Fatalf("the page shows\n%s\nand the command printed\n%s", shown, output)
	}
}

// expectRows looks in an output for each row of the page's next table, whatever its figures.
func (g *guide) expectRows(output string) {
	g.Helper()
	for row := range strings.Lines(g.next("text")) {
		if label, _, isRow := strings.Cut(row, "   "); isRow && !strings.Contains(output, "\n"+label+"   ") {
			g.Fatalf("the page shows the row %q, and the command printed\n%s", label, output)
		}
	}
}

func TestTheUpgradeGuideWorksAsWritten(t *testing.T) {
	t.Parallel()
	g := &guide{T: t, dir: t.TempDir(), unread: harness.ReadFile(t, harness.Root(t, "docs/upgrading.md"))}
	harness.Must(t, os.Mkdir(filepath.Join(g.dir, "bin"), 0o700))
	for _, program := range []string{cluster.Build(t, harness.Courier), cluster.Build(t, harness.Envshard), harness.Tool(t, "kubectl")} {
		harness.Must(t, os.Symlink(program, filepath.Join(g.dir, "bin", filepath.Base(program))))
	}
	// The page's production would take the other tests' objects.
	g.cluster = harness.Start(t, harness.Options{CRDs: []fs.FS{deploy.CRDs()}})
	harness.Must(t, g.cluster.Apply(t.Context(), []byte("{apiVersion: v1, kind: Namespace, metadata: {name: "+leaseNamespace+"}}")))
	awaitHolder := func(environment string) {
		harness.Eventually(t, environment+" to have the Export", func() error {
			return is(harness.Output(t, g.cluster.Command(t, g.cluster.Config(), harness.Tool(t, "kubectl"), "get", "exports", "--output=name",
				"--selector=courier.envshard.dev/holder="+environment)), "export.courier.envshard.dev/db\n")
		})
	}

	production := g.spawn("production")
	g.run("setup", 0)
	ready := time.Now()

	g.expectShown(g.run("diff", 0))
	// A condition's time is in seconds, and on the page it changes.
	harness.Eventually(t, "the next second", func() error { return is(time.Now().Unix() > ready.Unix(), true) })
	g.expectShown(g.run("diff", 1))
	g.cluster.ExpectWrites(t, sandbox.Filter{User: "diff", Where: func(r sandbox.Request) bool { return !strings.Contains(r.URI, "dryRun=All") }}, 0)

	borrow := g.spawn("borrow")
	borrow.AwaitLog("jane now works on export/db")
	awaitHolder("jane")
	g.run("check", 0)
	g.cluster.ExpectWrites(t, sandbox.Filter{User: "borrow", Resource: "configmaps", Verb: "update", Succeeded: true}, 1)
	borrow.Send(syscall.SIGINT)
	harness.Must(t, is(borrow.ExitCode(), 0))
	awaitHolder("prod")

	canary := g.spawn("canary")
	canary.AwaitLog("Partitions assigned")
	g.expectRows(g.run("rollout", 0))
	harness.Must(t, is(strings.Count(g.run("rollout", 0), "It is no worse than prod.") > 0, true))
	awaitHolder("next")

	production.Terminate()
	g.spawn("upgraded").AwaitLog("Partitions assigned")
	g.run("rollout", 0)
	awaitHolder("prod")

	// The reference limits it to a namespace.
	g.run("rollout", 0)
	awaitHolder("next")
	canary.Terminate()
	awaitHolder("prod")

	if strings.Contains(g.unread, "```sh") {
		t.Error("the page has commands that this test does not run")
	}
}
