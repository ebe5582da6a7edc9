package adoption

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

func TestAdoptedOperatorWithAPodController(t *testing.T) {
	controllerGen := scaffoldTool(t, "controller-gen")
	p := newProject(t, "batch")

	t.Log("With a second kind, even one that stays on the leader, it does not guess whom the Pods work for.")
	original := p.read("controllers/controllers.go")
	p.replace("controllers/controllers.go", "	jobs = jobs.Owns", "//envshard:leader It is alone.\n"+
		"_ = ctrl.NewControllerManagedBy(mgr).For(&batchv1.CronJob{}).Complete(podReconciler{})\njobs = jobs.Owns")
	expectSays(t, p.tryAdopt(names...), "Follows(&Parent{}, nil)")
	p.write("controllers/controllers.go", original)

	result := p.adopt(0, "--write", "--operator=batch", "--lease-namespace=batch-system")
	expectSays(t, harness.Result{Stdout: strings.Join(result.Notes, "\n")}, "replace Unclaimed() with Follows(&Job{}, nil)")
	p.replace("controllers/controllers.go", "Unclaimed()", "Follows(&batchv1.Job{}, nil)")
	expectPlaced(t, p.adopt(0), map[string]string{"sharded": "job", "follows": "pod"})

	p.run(controllerGen, "rbac:roleName=batch", "paths=./controllers", "output:rbac:dir=generated")
	kubectl(t, "create", "namespace", "batch-system")
	kubectl(t, "apply", "-f", p.path("generated/role.yaml"))
	kubectl(t, "create", "clusterrolebinding", "batch", "--clusterrole=batch", "--group=batch")
	kubectl(t, "create", "role", "batch", "-n=batch-system", "--resource=leases", "--verb=get,list,watch,create,update,delete")
	kubectl(t, "create", "rolebinding", "batch", "-n=batch-system", "--role=batch", "--group=batch")

	program := p.build("batch", ".")
	for _, cache := range []string{"full", "partitioned"} {
		t.Run("three replicas and a laptop, "+cache, func(t *testing.T) { runBatch(t, program, cache) })
	}
	t.Run("its own suite", func(t *testing.T) {
		cluster.Create(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "batch-system", Name: "default"}})
		p.t, p.env = t, append(p.env, "KUBECONFIG="+cluster.KubeconfigFor(t, cluster.Config()))
		expectSays(t, harness.Result{Stdout: p.run("go", "test", "-count=1", "-vet=off", "-v", "./controllers")}, "PASS: TestAJobGetsAPod")
	})
}

func runBatch(t *testing.T, program, cache string) {
	namespace, processes := cluster.Namespace(t), map[string]*harness.Process{}
	for _, id := range []string{"prod-1", "prod-2", "prod-3", "laptop"} {
		probes := harness.FreeAddress(t)
		processes[id] = harness.Spawn(t, id, cluster.Command(t, cluster.As(t, id, "batch"), program,
			"--environment", environmentOf(id), "--cache", cache, "--namespace", namespace, "--health-probe-bind-address", probes))
		harness.Eventually(t, id+" to be ready", ready(probes))
		processes[id].AwaitLog("pod follows Job")
	}
	status := func() string {
		return harness.Output(t, cluster.Command(t, cluster.Config(), cluster.Build(t, harness.Envshard), "status", "-n", namespace, "--operator=batch", "--lease-namespace=batch-system"))
	}
	harness.Eventually(t, "even shares", func() error {
		said := status()
		return harness.Expect(len(regexp.MustCompile(`live +8[56] `).FindAllString(said, -1)) == 3, "the status is %s", said)
	})

	cluster.Create(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "default"}})
	awaitPod := func(pod string, want ...string) {
		slices.Sort(want)
		harness.Eventually(t, fmt.Sprint(want, " to reconcile ", pod), func() error {
			got := slices.DeleteFunc(slices.Sorted(maps.Keys(processes)), func(id string) bool {
				return !strings.Contains(processes[id].Logs(), "Reconciled the Pod "+pod+".")
			})
			return harness.Expect(slices.Equal(got, want), "%v have", got)
		})
	}
	owners := map[string]string{}
	for i := range 40 {
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("job-", i)}}
		job.Spec.Template.Spec = corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "main", Image: "example.com/main"}}}
		cluster.Create(t, job)
		owners[job.Name] = cluster.ExpectWrites(t, sandbox.Filter{Verb: "create", Resource: "pods", Namespace: namespace, Name: job.Name, Succeeded: true}, 1)[0].User
		awaitPod(job.Name, owners[job.Name])
	}
	if shared := slices.Compact(slices.Sorted(maps.Values(owners))); !slices.Equal(shared, []string{"prod-1", "prod-2", "prod-3"}) {
		t.Errorf("the Pods were made by %v", shared)
	}

	t.Log("A Job that goes to the laptop takes its Pod along.")
	kubectl(t, "-n", namespace, "annotate", "job", "job-0", "batch.envshard.dev/environment=laptop")
	awaitPod("job-0", owners["job-0"], "laptop")
	explained := harness.Run(t, cluster.Command(t, cluster.Config(), cluster.Build(t, harness.Envshard), "explain", "pod/job-0", "-n", namespace, "--operator=batch"))
	expectSays(t, explained, "Follows: job/job-0", "laptop works on it")
	expectSays(t, harness.Result{Stdout: status()}, "pod pods sharded, follows jobs.batch", "No problems")
	cluster.ExpectQuiet(t, sandbox.Filter{Namespace: namespace}, 2*time.Second)
	cluster.ExpectWrites(t, sandbox.Filter{Namespace: namespace, Resource: "pods/*", Succeeded: true}, len(owners))
	kubectl(t, "-n", namespace, "delete", "jobs", "--all")
	for id, process := range processes {
		if process.Terminate(); strings.Contains(process.Logs(), "forbidden") {
			t.Errorf("%s lacked a permission", id)
		}
	}
}
