package cli

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// candidate is the command line of the new build.
func (s *site) candidate(flags ...string) []string {
	return append([]string{cluster.Build(s.t, "envshard.dev/envshard/test/cli/candidate"), "--name", s.name}, flags...)
}

// diff runs "envshard diff", and checks that it has changed nothing.
func (s *site) diff(code int, line string, command ...string) harness.Result {
	s.t.Helper()
	return s.expectDryRun(code, s.command("diff "+line+" --", command...))
}

func (s *site) expectDryRun(code int, cmd *exec.Cmd) harness.Result {
	s.t.Helper()
	before := s.versions()
	result := harness.Run(s.t, cmd)
	if after := s.versions(); !maps.Equal(before, after) {
		s.t.Fatalf("the objects were\n%v\nand are\n%v", before, after)
	}
	for _, write := range cluster.Writes(s.t, sandbox.Filter{User: s.name}) {
		if !strings.Contains(write.URI, "dryRun=All") || write.Subresource == "token" {
			s.t.Fatalf("this is no dry run: %s", write)
		}
	}
	if result.Code != code {
		s.t.Fatalf("got the exit code %d, want %d:\n%s%s", result.Code, code, result.Stdout, result.Stderr)
	}
	return result
}

// versions returns the resourceVersion of every object that the candidate might write.
func (s *site) versions() map[string]string {
	s.t.Helper()
	versions := map[string]string{}
	for _, kind := range []string{
		"ConfigMap.v1.", "Secret.v1.", "Pod.v1.", "ServiceAccount.v1.", "Event.v1.", "Deployment.v1.apps", "Lease.v1.coordination.k8s.io", "Token.v1alpha1.courier.envshard.dev",
	} {
		gvk, _ := schema.ParseKindArg(kind)
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(*gvk)
		harness.Must(s.t, cluster.Client.List(s.t.Context(), list, client.InNamespace(s.name)))
		for _, item := range list.Items {
			versions[gvk.Kind+"/"+item.Name] = item.ResourceVersion
		}
	}
	return versions
}

func (s *site) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.name, Name: name}
}

// configMaps makes some, each with the value "old" under the key "a".
func (s *site) configMaps(labels map[string]string, names ...string) {
	s.t.Helper()
	for _, name := range names {
		configMap := &corev1.ConfigMap{ObjectMeta: s.meta(name), Data: map[string]string{"a": "old"}}
		configMap.Labels = labels
		cluster.Create(s.t, configMap)
	}
}

func (s *site) follower(name, token string) {
	s.t.Helper()
	account := &corev1.ServiceAccount{ObjectMeta: s.meta(name)}
	account.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(s.get(token), v1alpha1.GroupVersion.WithKind("Token"))}
	cluster.Create(s.t, account)
}

// What the tests read of diff's JSON.
type (
	reference  struct{ Kind, Name string }
	diffResult struct {
		Reconciles []struct {
			Object  reference
			Changes []struct {
				Object       reference
				Action, Diff string
				RestartsPods bool
			}
		}
		Skipped []reference
		NotRun  []string
	}
)

// changes returns a line for each change, with its cause. That of an update has the lines that differ.
func (d diffResult) changes() string {
	var lines []string
	for _, r := range d.Reconciles {
		for _, c := range r.Changes {
			line := fmt.Sprintf("%s: %s %s/%s", r.Object.Name, c.Action, c.Object.Kind, c.Object.Name)
			if c.RestartsPods {
				line += " (restart)"
			}
			if c.Action == "update" || c.Action == "replace" {
				line += " " + changedLines(c.Diff)
			}
			lines = append(lines, line)
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func changedLines(diff string) string {
	var changed []string
	for line := range strings.Lines(diff) {
		if strings.ContainsAny(line[:1], "+-") && !strings.HasPrefix(line, "+++ ") && !strings.HasPrefix(line, "--- ") {
			changed = append(changed, line[:1]+strings.TrimSpace(line[1:]))
		}
	}
	return strings.Join(changed, " ")
}

func expectChanges(t *testing.T, result harness.Result, want ...string) {
	t.Helper()
	if got := decode[diffResult](t, result.Stdout).changes(); got != strings.Join(want, "\n") {
		t.Fatalf("got the changes\n%s\nwant\n%s", got, strings.Join(want, "\n"))
	}
}
