package parity

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/test/internal/harness"
)

func (f *fleet) leases() []coordinationv1.Lease {
	f.Helper()
	var list coordinationv1.LeaseList
	harness.Must(f, f.cluster.Client.List(f.Context(), &list, client.InNamespace(f.namespace)))
	return list.Items
}

func (f *fleet) envshardCommand(args ...string) string {
	f.Helper()
	program := f.cluster.Build(f, "envshard.dev/envshard/cmd/envshard")
	return harness.Run(f, f.cluster.Command(f, f.cluster.Config(), program, append(args, "--operator", operatorName, "--lease-namespace", f.namespace)...)).Stdout
}

func TestWorkGoesOnAfterARestoreOfEtcd(t *testing.T) {
	for _, bump := range []int{0, 2000} {
		t.Run("bump="+strconv.Itoa(bump), func(t *testing.T) {
			isolated(t, writes, func(f *fleet) {
				replicas, objects := f.deploy(2)
				restore := f.cluster.Snapshot(f)
				for began := time.Now(); f.version < 15 || time.Since(began) < f.lease/2; time.Sleep(100 * time.Millisecond) {
					f.change(objects...)
				}
				restore(25*time.Second, bump)
				for i := range 20 {
					objects = append(objects, "new-"+strconv.Itoa(i))
					f.cluster.Create(f, &corev1.ConfigMap{ObjectMeta: f.meta(objects[len(objects)-1])})
				}
				f.change(objects...)
				harness.Eventually(f, "the objects to be served", func() error {
					// The kubelet starts a container again that has ended.
					for i, p := range replicas {
						if !p.Running() {
							replicas[i] = f.start("--leader-elect")
						}
					}
					return harness.Expect(len(f.unserved(objects...)) == 0, "%d of 40 wait", len(f.unserved(objects...)))
				})
				f.expectOneOwner()
			})
		})
	}
}

func TestARestartNeedsNoMoreLeasesThanRunningDid(t *testing.T) {
	isolated(t, writes, func(f *fleet) {
		_, err := f.cluster.StartControllerManager(f.Context(), "resourcequota-controller")
		harness.Must(f, err)
		replicas, objects := f.deploy(2)
		const leases = "count/leases.coordination.k8s.io"
		quota := &corev1.ResourceQuota{ObjectMeta: f.meta("leases"), Spec: corev1.ResourceQuotaSpec{
			Hard: corev1.ResourceList{leases: *resource.NewQuantity(int64(len(f.leases())), resource.DecimalSI)},
		}}
		f.cluster.Create(f, quota)
		harness.Eventually(f, "the quota to be full", func() error {
			return harness.Expect(read(f, "leases", quota).Status.Used[leases].Equal(quota.Spec.Hard[leases]), "its status is %v", quota.Status)
		})

		replicas[0].Terminate()
		replicas[1].Kill()
		replicas = []*process{f.start("--leader-elect"), f.start("--leader-elect")}
		f.expectService(objects)
		if f.mode == envshard {
			for _, p := range replicas {
				p.AwaitLog("Holding the Lease")
			}
		}

		// A rolling update stops an old replica only once a new one is ready.
		probes := harness.FreeAddress(f)
		surge := f.start("--leader-elect", "--health-probe-bind-address", probes)
		f.awaitReady(probes)
		if f.mode == envshard {
			surge.AwaitLog("The instance cannot work on its objects")
			if logs := surge.Logs(); !strings.Contains(logs, "kubectl get resourcequota") || strings.Contains(logs, "envshard rbac") {
				f.Errorf("its advice is not for a quota:\n%s", logs)
			}
			harness.Eventually(f, "status to name the quota", func() error {
				text := f.envshardCommand("status", "-A")
				return harness.Expect(strings.Contains(text, "StalledInstance") && strings.Contains(text, "exceeded quota"), "it says:\n%s", text)
			})
		}
		for _, p := range replicas {
			p.Terminate()
		}
		f.expectService(objects)
	})
}

// visit lets an environment come and go.
func (f *fleet) visit(environment string) {
	f.Helper()
	leases, err := leaseclient.New(f.cluster.Config(), f.namespace, operatorName, harness.Patience)
	harness.Must(f, err)
	visitor := member.New(member.Config{
		Operator: operatorName, Environment: environment, LeaseNamespace: f.namespace, LeaseDuration: f.lease,
		Profile: format.Profile{DefaultEnvironment: "prod", Keys: format.DefaultKeys(operatorName)},
	})
	ctx, cancel := context.WithTimeout(f.Context(), harness.Patience)
	defer cancel()
	harness.Must(f, visitor.Run(ctx, member.Shell{Client: leases, Clock: lease.SystemClock(), Log: logr.Discard(), Changed: func(view *decision.View) {
		if view.Leader() {
			visitor.Leave()
		}
	}}))
	harness.Must(f, ctx.Err())
}

func TestTheLeasesOfUnusedEnvironmentsGo(t *testing.T) {
	slow(t, plain, func(f *fleet) {
		if f.mode == leaderElection {
			f.Skip("it has no environments")
		}
		objects := f.create(2, nil)
		route := func(name, environment string) {
			f.patch(&corev1.ConfigMap{ObjectMeta: f.meta(name)}, `{"metadata":{"annotations":{"parity.envshard.dev/environment":%q}}}`, environment)
		}
		f.join()
		route(objects[0], "laptop")
		laptop := f.join("--environment", "laptop")
		f.await(served, laptop.name, objects[0])
		laptop.Terminate()
		f.visit("awaited")
		route(objects[1], "awaited")
		for i := range 85 {
			f.visit("review-" + strconv.Itoa(i))
		}
		harness.Eventually(f, "the unused Leases to go", func() error {
			var environments []string
			for _, l := range f.leases() {
				if !strings.HasPrefix(l.Name, "parity.prod.") {
					environments = append(environments, l.Name)
				}
			}
			return harness.Expect(slices.Equal(environments, []string{"parity.awaited", "parity.laptop", "parity.prod"}), "there are %v", environments)
		})
	})
}

func TestALeaseKeepsWhatOthersAddToIt(t *testing.T) {
	quick(t, plain, func(f *fleet) {
		objects := f.create(1, nil)
		f.join()
		f.awaitServed(objects...)
		versions := map[string]string{}
		for _, l := range f.leases() {
			f.patch(&l, `{"metadata":{"labels":{"velero.io/exclude-from-backup":"true"},"annotations":{"example.com/team":"a"}}}`)
			versions[l.Name] = l.ResourceVersion
		}
		f.join() // The leader writes a new table.
		harness.Eventually(f, "each Lease to be written again", func() error {
			return harness.Expect(!slices.ContainsFunc(f.leases(), func(l coordinationv1.Lease) bool { return versions[l.Name] == l.ResourceVersion }), "one has not been")
		})
		for name := range versions {
			if l := read(f, name, &coordinationv1.Lease{}); l.Labels["velero.io/exclude-from-backup"] != "true" || l.Annotations["example.com/team"] != "a" {
				f.Errorf("%s has the labels %v and the annotations %v", name, l.Labels, l.Annotations)
			}
		}
	})
}

func TestTheRolesGiveRenewalsQueuesOfTheirOwn(t *testing.T) {
	slow(t, plain, func(f *fleet) {
		if f.mode == leaderElection {
			f.Skip("it has no such command")
		}
		var printed unstructured.UnstructuredList
		harness.Must(f, printed.UnmarshalJSON([]byte(f.envshardCommand("rbac", "production", "--kind", "configmaps", "-o", "json"))))
		for i := range printed.Items {
			f.cluster.Create(f, &printed.Items[i])
		}
		schema := &flowcontrolv1.FlowSchema{}
		harness.Must(f, f.cluster.Client.Get(f.Context(), client.ObjectKey{Name: "envshard-parity-leases"}, schema))
		f.cluster.Create(f, &corev1.ServiceAccount{ObjectMeta: f.meta("operator")})
		config, err := f.cluster.ServiceAccount(f.Context(), f.namespace, "operator")
		harness.Must(f, err)
		account, err := rest.HTTPClientFor(config)
		harness.Must(f, err)
		matches := func(path string) bool {
			response, err := account.Get(config.Host + fmt.Sprintf(path, f.namespace))
			harness.Must(f, err)
			defer response.Body.Close()
			return response.StatusCode != http.StatusUnauthorized && response.Header.Get(flowcontrolv1.ResponseHeaderMatchedFlowSchemaUID) == string(schema.UID)
		}
		harness.Eventually(f, "the FlowSchema to count", func() error {
			return harness.Expect(matches("/apis/coordination.k8s.io/v1/namespaces/%s/leases"), "a request for Leases matches another")
		})
		if matches("/api/v1/namespaces/%s/configmaps") {
			f.Error("it also matches the reconciler's requests")
		}
	})
}
