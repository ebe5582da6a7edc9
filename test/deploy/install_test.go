package deploy_test

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/deploy"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

const namespace = "courier-system"

const objects = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: builder, namespace: default, labels: {courier.envshard.dev/allow: "true"}}}
---
apiVersion: v1
kind: Service
metadata: {name: db, namespace: default, labels: {courier.envshard.dev/allow: "true"}}
spec: {ports: [{port: 5432}]}
---
apiVersion: courier.envshard.dev/v1alpha1
kind: Token
metadata: {name: ci, namespace: default}
spec: {serviceAccount: {name: builder}}
---
apiVersion: courier.envshard.dev/v1alpha1
kind: Export
metadata: {name: db, namespace: default}
spec:
  source: {apiVersion: v1, kind: Service, name: db}
  values: {DB_HOST: "{.spec.clusterIP}"}
`

// The subtests are one release's life, in order.
func TestRelease(t *testing.T) {
	t.Parallel()
	kubectl := func(t *testing.T, args ...string) string { return harness.Output(t, command(t, "kubectl", args...)) }
	helm := func(t *testing.T, args ...string) string {
		return harness.Output(t, command(t, "helm", append(args, "--namespace", namespace)...))
	}
	kubectl(t, "apply", "-f", "kustomize/namespace.yaml")
	health, metrics := freePort(t), freePort(t)
	helm(t, "install", "courier", "helm/courier", "--set", "health.port="+health+",metrics.port="+metrics,
		"--set-json", `metrics.readers=[{"kind":"ServiceAccount","name":"prometheus","namespace":"default"}]`)

	var deployment appsv1.Deployment
	harness.Must(t, cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "courier"}, &deployment))
	pod := deployment.Spec.Template.Spec
	account, err := cluster.ServiceAccount(t.Context(), namespace, pod.ServiceAccountName)
	harness.Must(t, err)
	courier := harness.Spawn(t, "courier", cluster.Command(t, account, cluster.Build(t, harness.Courier), pod.Containers[0].Args...))

	t.Run("the pod meets the restricted level", func(t *testing.T) {
		create := func(spec corev1.PodSpec) error {
			return cluster.Client.Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "courier"}, Spec: spec}, client.DryRunAll)
		}
		harness.Must(t, create(pod))
		lax := pod
		lax.SecurityContext = nil
		if err := create(lax); !apierrors.IsForbidden(err) {
			t.Errorf("the namespace does not enforce it: a pod with no securityContext got %v", err)
		}
	})

	t.Run("both probes pass", func(t *testing.T) {
		for _, probe := range []*corev1.Probe{pod.Containers[0].LivenessProbe, pod.Containers[0].ReadinessProbe} {
			harness.Eventually(t, probe.HTTPGet.Path, func() error {
				harness.Must(t, courier.Died())
				return expectStatus(t, &rest.Config{}, "http://127.0.0.1:"+health+probe.HTTPGet.Path, http.StatusOK)
			})
		}
	})

	t.Run("metrics are for readers alone", func(t *testing.T) {
		for name, want := range map[string]int{"": http.StatusUnauthorized, "stranger": http.StatusForbidden, "prometheus": http.StatusOK} {
			config := &rest.Config{TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
			if name != "" {
				cluster.Create(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}})
				caller, err := cluster.ServiceAccount(t.Context(), "default", name)
				harness.Must(t, err)
				config.BearerToken = caller.BearerToken
			}
			harness.Eventually(t, "/metrics to answer "+cmp.Or(name, "nobody"), func() error {
				return expectStatus(t, config, "https://127.0.0.1:"+metrics+"/metrics", want)
			})
		}
	})

	t.Run("its own Lease requests, and no others, have the priority level", func(t *testing.T) {
		var level flowcontrolv1.PriorityLevelConfiguration
		harness.Must(t, cluster.Client.Get(t.Context(), client.ObjectKey{Name: "courier-leases"}, &level))
		prioritized := func(path string) bool {
			response, err := get(t, account, account.Host+path)
			harness.Must(t, err)
			return response.header.Get(flowcontrolv1.ResponseHeaderMatchedPriorityLevelConfigurationUID) == string(level.UID)
		}
		harness.Eventually(t, "the FlowSchema to apply", func() error {
			if !prioritized("/apis/coordination.k8s.io/v1/namespaces/" + namespace + "/leases") {
				return errors.New("a Lease request had another priority level")
			}
			return nil
		})
		if prioritized("/api/v1/namespaces/" + namespace + "/secrets") {
			t.Error("a Secret request had it too")
		}
	})

	t.Run("a Token and an Export live and die with nothing forbidden", func(t *testing.T) {
		harness.Must(t, cluster.Apply(t.Context(), []byte(objects)))
		kubectl(t, "wait", "--for=condition=Ready", "--timeout=100s", "token/ci", "export/db")
		kubectl(t, "patch", "secret/ci", "--patch", `{"stringData":{"token":"edited"}}`)
		kubectl(t, "delete", "configmap/db", "--wait=false")
		harness.Eventually(t, "the repairs", func() error {
			var secret corev1.Secret
			err := cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "ci"}, &secret)
			if string(secret.Data["token"]) == "edited" {
				return errors.New("the Secret is as it was edited")
			}
			return cmp.Or(err, cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "db"}, &corev1.ConfigMap{}))
		})
		kubectl(t, "delete", "tokens,exports", "--all", "--all-namespaces", "--timeout=100s")
		courier.Terminate()

		user := "system:serviceaccount:" + namespace + ":" + pod.ServiceAccountName
		cluster.ExpectWrites(t, sandbox.Filter{User: user, Verb: "delete", Resource: "secrets", Succeeded: true}, 1)
		forbidden, err := cluster.Audit(sandbox.Filter{User: user, Where: func(r sandbox.Request) bool { return r.Code == http.StatusForbidden }})
		harness.Must(t, err)
		for _, request := range forbidden {
			t.Errorf("forbidden: %s", request)
		}
	})

	t.Run("the account cannot go beyond its job", func(t *testing.T) {
		for _, path := range []string{"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", "/api/v1/pods", "/api/v1/events"} {
			harness.Must(t, expectStatus(t, account, account.Host+path, http.StatusForbidden))
		}
	})

	t.Run("an upgrade takes effect", func(t *testing.T) {
		helm(t, "upgrade", "courier", "helm/courier", "--reset-then-reuse-values", "--set", "cache=partitioned")
		if args := kubectl(t, "get", "deployment/courier", "-n", namespace, "-o", "jsonpath={..args}"); !strings.Contains(args, "--cache=partitioned") {
			t.Errorf("got the arguments %s", args)
		}
		if crds := strings.Count(helm(t, "get", "manifest", "courier"), "kind: CustomResourceDefinition"); crds != 2 {
			t.Errorf("the upgrade has %d CRDs, want both", crds)
		}
	})

	t.Run("uninstalling keeps the CRDs and nothing else", func(t *testing.T) {
		helm(t, "uninstall", "courier")
		harness.Must(t, cluster.Client.List(t.Context(), &v1alpha1.TokenList{}))
		kinds := "deployments,services,serviceaccounts,poddisruptionbudgets,roles,rolebindings,clusterroles,clusterrolebindings,flowschemas,prioritylevelconfigurations"
		if left := kubectl(t, "get", kinds, "-A", "-l", "app.kubernetes.io/name=courier", "-o", "name"); left != "" {
			t.Errorf("left behind:\n%s", left)
		}
	})

	t.Run("it installs over CRDs that it does not own, and says who must upgrade them", func(t *testing.T) {
		for name, install := range map[string]func(){
			"kubectl": func() { kubectl(t, "apply", "-f", "crds") },
			"sandbox": func() { harness.Must(t, cluster.InstallCRDs(t.Context(), deploy.CRDs())) },
		} {
			kubectl(t, "delete", "-f", "crds")
			install()
			if notes := helm(t, "install", "courier", "helm/courier"); !strings.Contains(notes, "kubectl apply") {
				t.Errorf("after %s, the notes are:\n%s", name, notes)
			}
			helm(t, "uninstall", "courier")
			harness.Must(t, cluster.Client.List(t.Context(), &v1alpha1.TokenList{}))
		}
	})

	t.Run("the base applies with no warning", func(t *testing.T) {
		result := harness.Run(t, command(t, "kubectl", "apply", "--server-side", "-k", "kustomize"))
		if result.Code != 0 || result.Stderr != "" || !strings.Contains(result.Stdout, "deployment.apps/courier") {
			t.Errorf("got %+v", result)
		}
	})
}

func freePort(t *testing.T) string {
	t.Helper()
	address := harness.FreeAddress(t)
	_, port, err := net.SplitHostPort(address)
	harness.Must(t, err)
	return port
}

type reply struct {
	status int
	header http.Header
}

func get(t *testing.T, config *rest.Config, url string) (reply, error) {
	t.Helper()
	caller, err := rest.HTTPClientFor(config)
	harness.Must(t, err)
	response, err := caller.Get(url)
	if err != nil {
		return reply{}, err
	}
	return reply{response.StatusCode, response.Header}, response.Body.Close()
}

func expectStatus(t *testing.T, config *rest.Config, url string, want int) error {
	t.Helper()
	response, err := get(t, config, url)
	if err == nil && response.status != want {
		err = fmt.Errorf("%s answered %d, want %d", url, response.status, want)
	}
	return err
}
