package cli

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"envshard.dev/envshard/test/internal/harness"
)

func TestGetListsObjectsAsKubectlWould(t *testing.T) {
	s, _ := newProduction(t, "a", "b", "lost")
	s.run("pause token/b --reason", "one\ntwo")
	s.annotate("lost", s.key("environment"), "prdo")
	s.await("", "lost")
	id := s.explain("a").Owner.Instance

	for line, want := range map[string][]string{
		"tokens":                        {"NAME ENVIRONMENT REPLICA STATE HEALTH AGE a prod " + id + " Owned Healthy", "b prod " + id + " Paused", "lost prdo <none> Ownerless Unknown"},
		"token/b -o WIDE --show-labels": {"AGE POD MESSAGE LABELS", "Paused: by " + s.name, "initial=b"},
		"-l initial=a -A -L initial":    {"NAMESPACE NAME", "INITIAL", s.name + " token.courier.envshard.dev/a prod"},
		"tokens -o name":                {"token.courier.envshard.dev/a token.courier.envshard.dev/b"},
		"tokens --sort-by .envshard.state -o custom-columns=A:metadata.name,B:{.envshard.state}": {"A B a Owned lost Ownerless b Paused"},
		"token/b -o custom-columns=WHY:.envshard.pause.reason,NONE:.nothing":                     {`WHY NONE one\ntwo <none>`},
		"token a -o yaml":                   {"kind: Token", "health: Healthy", "state: Owned"},
		"tokens -l initial=z -o json":       {`"items": []`, `"kind": "List"`},
		"token/a --template={{.kind}}-fine": {"Token-fine"},
		`tokens -o jsonpath={.items[?(@.envshard.state=="Paused")].envshard.pause.by}`: {s.name},
	} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			// The other tests' Tokens are in other namespaces, so -A finds those too.
			expectText(t, s.in(t).run("get "+line).Stdout, want...)
		})
	}
	expectText(t, s.run("get tokens -l initial=z").Stderr, "No resources found")
	if table := s.run("get tokens --sort-by envshard.state").Stdout; strings.Index(table, "Ownerless") > strings.Index(table, "Paused") {
		t.Errorf("it is not sorted by state:\n%s", table)
	}
	s.refuse("get tokens --sort-by .spec.size", "--sort-by", "couldn't find any field")
	s.refuse("get tokens --sort-by .metadata.name -w", "sort-by", "watch")
	s.refuse("get", "name a type")
	s.refuse("get tokens -o xml", "use one of json, yaml")
	s.refuse("get tokens -o json --show-labels", "are for a table")
	s.refuse("get tokens -o custom-columns=NAME", "cannot read the column")
}

func TestGetWatchPrintsWhatChanges(t *testing.T) {
	s, _ := newProduction(t, "a", "b")
	watch := harness.Spawn(t, "get", s.command("get tokens -w"))
	watch.AwaitLog("Owned")
	s.annotate("a", s.key("paused"), "true")
	watch.AwaitLog("Paused")
	s.delete("b")
	watch.AwaitLog("Gone")
	watch.Send(syscall.SIGINT)
	expectEqual(t, "the exit code", watch.ExitCode(), 0)
	expectEqual(t, "headers", strings.Count(watch.Logs(), "ENVIRONMENT"), 1)
}

func TestEveryCommandTakesObjectsAndDurationsAlike(t *testing.T) {
	s, _ := newProduction(t, "a", "b")
	expectText(t, s.run("pause tokens --all --for 1d12h").Stdout, "token/a in "+s.name+" paused", "token/b in "+s.name+" paused")
	type explained struct {
		Pause struct{ Since, Until time.Time }
	}
	items := decode[struct{ Items []explained }](t, s.run("explain -l initial -o json").Stdout).Items
	expectEqual(t, "explanations", len(items), 2)
	expectEqual(t, "the length of the pause", items[0].Pause.Until.Sub(items[0].Pause.Since), 36*time.Hour)
	expectText(t, s.run("resume --all").Stdout, "token/b in "+s.name+" resumed")
	expectText(t, s.run("route tokens --all prod --dry-run").Stdout, "token/b in "+s.name+" routed to prod")
	s.refuse("pause token/a --all", "not both")
	s.run("top -A")
	expectText(t, succeed(t, s.bare("__complete drain --operator "+s.name, "")).Stdout, s.explain("a").Owner.Instance)
}
