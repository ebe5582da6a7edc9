package deploy_test

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/apimachinery/pkg/util/yaml"

	"envshard.dev/envshard/test/internal/harness"
)

func TestTheBaseIsTheChart(t *testing.T) {
	t.Parallel()
	chart, base := template(t), render(t, "kubectl", "kustomize", "kustomize")
	delete(base, "Namespace/courier-system")
	for _, object := range chart {
		for _, labels := range [][]string{{"metadata", "labels"}, {"spec", "template", "metadata", "labels"}} {
			unstructured.RemoveNestedField(object.Object, append(labels, "helm.sh/chart")...)
			unstructured.RemoveNestedField(object.Object, append(labels, "app.kubernetes.io/managed-by")...)
		}
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "helm.sh/resource-policy")
	}
	if len(chart) == 0 || !reflect.DeepEqual(chart, base) {
		t.Errorf("the chart (-) and the base (+) differ:\n%s", diff.Diff(chart, base))
	}
}

func TestValuesReachThePod(t *testing.T) {
	t.Parallel()
	objects := template(t, "--values", harness.Root(t, "test/deploy/testdata/values.yaml"))
	var deployment appsv1.Deployment
	harness.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(objects["Deployment/tokens"].Object, &deployment, true))
	pod := deployment.Spec.Template.Spec
	container := pod.Containers[0]
	for _, want := range []string{
		"--environment=staging", "--lease-namespace=leases", "--export-kinds=Service,Deployment.apps",
		"--allow-issuer=https://login.example.com/oauth", "--zap-log-level=debug",
	} {
		if !slices.Contains(container.Args, want) {
			t.Errorf("%s is not in %q", want, container.Args)
		}
	}
	for what, held := range map[string]bool{
		"image":                container.Image == "registry.example.com/courier:v1.2.3",
		"env":                  len(container.Env) == 1,
		"volumes":              len(pod.Volumes) == 1 && len(container.VolumeMounts) == 1,
		"placement":            len(pod.NodeSelector) == 1 && len(pod.Tolerations) == 1 && pod.Affinity != nil,
		"priority":             pod.PriorityClassName == "critical",
		"account":              pod.ServiceAccountName == "existing" && objects["ServiceAccount/existing"] == nil,
		"the Role's namespace": objects["Role/tokens-leases"].GetNamespace() == "leases",
		"no metrics":           objects["Service/tokens-metrics"] == nil && len(container.Ports) == 1,
	} {
		if !held {
			t.Errorf("%s: the value did not take effect", what)
		}
	}
}

func TestMonitoringIsWhatDeployShips(t *testing.T) {
	t.Parallel()
	objects := template(t, "--set=serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true")
	expectSame := func(file string, got []byte) {
		t.Helper()
		want, err := os.ReadFile(harness.Root(t, "deploy/monitoring", file))
		harness.Must(t, err)
		var a, b map[string]any
		harness.Must(t, yaml.Unmarshal(got, &a))
		harness.Must(t, yaml.Unmarshal(want, &b))
		if len(a) == 0 || !reflect.DeepEqual(a, b) {
			t.Errorf(`the chart's %s differs. Run "make manifests"`, file)
		}
	}
	rules, err := json.Marshal(objects["PrometheusRule/courier"].Object["spec"])
	harness.Must(t, err)
	expectSame("rules.yaml", rules)
	dashboard, _, err := unstructured.NestedString(objects["ConfigMap/courier-dashboard"].Object, "data", "envshard.json")
	harness.Must(t, err)
	expectSame("dashboard.json", []byte(dashboard))

	selector, _, err := unstructured.NestedStringMap(objects["ServiceMonitor/courier"].Object, "spec", "selector", "matchLabels")
	harness.Must(t, err)
	for key, value := range selector {
		if objects["Service/courier-metrics"].GetLabels()[key] != value {
			t.Errorf("the ServiceMonitor selects %s=%s, which the Service lacks", key, value)
		}
	}
}

func TestBadValuesAreNamed(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"replicas=2":                  "replicas",
		"environment=jane.doe":        "environment",
		"leaseDuration=10":            "leaseDuration",
		"serviceAccount.create=false": "set serviceAccount.name",
		"serviceMonitor.enabled=true,metrics.enabled=false": "needs metrics.enabled",
		"autoscaling.enabled=true,metrics.enabled=false":    "needs metrics.enabled",
		"canary.image.tag=v2,canary.environment=Prod":       "canary.environment must differ",
		"canary.image.tag=v2,canary.steps={50,10}":          "canary.steps must rise",
		"canary.image.tag=v2,canary.steps={0,10}":           "steps",
		"canary.image.tag=v2,canary.namespace=team-b":       "need canary.steps",
	} {
		result := harness.Run(t, command(t, "helm", "template", "helm/courier", "--set", values))
		if result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("--set %s: got exit code %d and %q, want an error with %q", values, result.Code, result.Stderr, want)
		}
	}
}
