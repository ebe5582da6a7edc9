package cli

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"envshard.dev/envshard/test/internal/harness"
)

// newStepSite has Tokens for the candidate's stepper, and the objects that it expects to find.
func newStepSite(t *testing.T, tokens ...string) (*site, *harness.Process) {
	s, prod := newProduction(t, tokens...)
	s.webDeployment()
	migrate := &batchv1.Job{ObjectMeta: s.meta("migrate")}
	migrate.Spec.Template.Spec = corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "main", Image: "migrate:1"}}}
	old := &corev1.Secret{ObjectMeta: s.meta("old-login"), Type: "example.com/login"}
	old.Labels = map[string]string{"app": "database"}
	cluster.Create(t, migrate, old, &corev1.Secret{ObjectMeta: s.meta("unrelated")},
		&corev1.Service{ObjectMeta: s.meta("edge"), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Name: "sql", Port: 5432}}}})
	return s, prod
}

// lineCounts says, for each "Kind/name: line" of YAML, how often it is added less how often it is removed.
type lineCounts map[string]int

var (
	// chosenByServer matches what differs from one run to the next, and the values of a Secret.
	chosenByServer = regexp.MustCompile(`(uid|Time|clusterIP|username|password): .*|- \d+\.\d+\.\d+\.\d+`)
	// notShown matches what diff leaves out.
	notShown = regexp.MustCompile(`^(- )?[\w-]+\.envshard\.dev/(claim|holder|partition|finalizer)|^(labels|annotations|finalizers):$`)
)

func (c lineCounts) add(object, line string, n int) {
	if line = strings.TrimSpace(line); !notShown.MatchString(line) {
		key := object + ": " + chosenByServer.ReplaceAllString(line, "$1")
		if c[key] += n; c[key] == 0 {
			delete(c, key)
		}
	}
}

// addCluster counts the lines of all that the stepper writes, but for its Pod, its PriorityClass and its namespace.
func (c lineCounts) addCluster(s *site, n int) {
	for _, kind := range []string{"Secret.v1.", "Service.v1.", "Job.v1.batch", "Deployment.v1.apps", "Token.v1alpha1.courier.envshard.dev"} {
		for _, namespace := range []string{s.name, s.name + "-tenant"} {
			gvk, _ := schema.ParseKindArg(kind)
			list := &unstructured.UnstructuredList{}
			list.SetGroupVersionKind(*gvk)
			harness.Must(s.t, cluster.Client.List(s.t.Context(), list, client.InNamespace(namespace)))
			for _, item := range list.Items {
				for _, field := range []string{"managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"} {
					unstructured.RemoveNestedField(item.Object, "metadata", field)
				}
				text, err := yaml.Marshal(item.Object)
				harness.Must(s.t, err)
				for line := range strings.Lines(string(text)) {
					c.add(gvk.Kind+"/"+item.GetName(), line, n)
				}
			}
		}
	}
}

func (c lineCounts) without(other lineCounts) (lines []string) {
	for _, key := range slices.Sorted(maps.Keys(c)) {
		if c[key] != other[key] {
			lines = append(lines, fmt.Sprintf("%+d %s", c[key], key))
		}
	}
	return lines
}

func TestDiffShowsWhatARealRunThenDoes(t *testing.T) {
	s, prod := newStepSite(t, "database")
	result := s.diff(1, "token/database -o json", s.candidate("--steps")...)
	expectText(t, result.Stdout, "image: postgres:17", "password: '***'", `"unchecked": "pods \"runner\" is forbidden`, `"rounds": 15`, `"unsettled": 0`)
	shown, actions := lineCounts{}, []string{}
	for _, r := range decode[diffResult](t, result.Stdout).Reconciles {
		for _, c := range r.Changes {
			object := c.Object.Kind + "/" + strings.TrimPrefix(c.Object.Name, s.name+"-")
			if actions = append(actions, c.Action+" "+object); slices.Contains([]string{"Pod", "PriorityClass", "Namespace"}, c.Object.Kind) {
				continue
			}
			for _, line := range strings.Split(c.Diff, "\n")[2:] {
				if line != "" {
					shown.add(object, line[1:], map[byte]int{'+': 1, '-': -1}[line[0]])
				}
			}
		}
	}
	slices.Sort(actions)
	expectEqual(t, "the actions", strings.Join(actions, ", "), "create Deployment/database, create Job/backup, create Namespace/tenant, create Pod/runner, create PriorityClass/tenant, "+
		"create Secret/applied, create Secret/login, create Service/applied, create Service/database, create Service/tenant, delete Secret/old-login, "+
		"replace Job/migrate, replace Service/edge, update Deployment/web, update Token/database")

	made := lineCounts{}
	made.addCluster(s, -1)
	prod.Terminate()
	line := s.candidate("--steps", "--environment=prod", "--lease-namespace", s.leaseNamespace)
	harness.Spawn(t, "the real run", cluster.Command(t, s.account, line[0], line[1:]...))
	harness.Eventually(t, "the last step", func() error {
		steps := s.get("database").Annotations["steps"]
		return harness.Expect(steps == "14", "%s are done", steps)
	})
	made.addCluster(s, 1)
	if !maps.Equal(shown, made) {
		t.Errorf("only diff showed\n%s\nand only the real run made\n%s", strings.Join(shown.without(made), "\n"), strings.Join(made.without(shown), "\n"))
	}
}

func TestDiffSaysHowTheReconcilesEnded(t *testing.T) {
	s, _ := newProduction(t, "endless", "own-client")
	settled := s.diff(1, "token/own-client", s.candidate("--steps")...)
	expectText(t, settled.Stdout, `+ steps: "3"`)
	expectText(t, settled.Stderr, "until nothing changed, which took up to 4 reconciles")

	cut := s.diff(1, "token/endless --max-reconciles 5", s.candidate("--steps")...)
	expectText(t, cut.Stdout, `+ steps: "5"`, "UNSETTLED: it had not come to rest after 5 reconciles", "1 object did not settle.")
	expectText(t, cut.Stderr, "--max-reconciles")
}

func TestDiffStillShowsWhatARealRunIsRefused(t *testing.T) {
	s, _ := newStepSite(t, "immutable", "port-taken", "no-namespace")
	expectText(t, s.diff(2, "tokens", s.candidate("--steps")...).Stdout,
		"REFUSED: update jobs.batch", "field is immutable", "REFUSED: create services", "already allocated", "REFUSED: create configmaps", "3 writes refused.")
}
