package deploy_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
)

// accepted returns a rendered object, provided that the API server would take it.
func accepted[T any](t *testing.T, objects map[string]*unstructured.Unstructured, name string) (typed T) {
	t.Helper()
	if objects[name] == nil {
		t.Fatalf("the chart has no %s", name)
	}
	harness.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(objects[name].Object, &typed, true))
	tried := objects[name].DeepCopy()
	tried.SetNamespace("default")
	harness.Must(t, cluster.Client.Create(t.Context(), tried, client.DryRunAll))
	return typed
}

func TestTheCanaryDiffersOnlyInImageEnvironmentAndReplicas(t *testing.T) {
	t.Parallel()
	flags := []string{"--set=image.digest=sha256:" + strings.Repeat("a", 64) + ",autoscaling.enabled=true"}
	objects := template(t, append(flags, "--set=canary.image.tag=v2")...)
	for name, object := range template(t, flags...) {
		if !reflect.DeepEqual(object, objects[name]) {
			t.Errorf("adding a canary changes %s", name)
		}
	}
	first, canary := accepted[appsv1.Deployment](t, objects, "Deployment/courier"), accepted[appsv1.Deployment](t, objects, "Deployment/courier-canary")
	service, pods := accepted[corev1.Service](t, objects, "Service/courier-canary-metrics"), labels.Set(canary.Spec.Template.Labels)

	want := first.Spec.Template.Spec.DeepCopy()
	container := &want.Containers[0]
	container.Image, container.Args[slices.Index(container.Args, "--environment=prod")] = "courier:v2", "--environment=next"
	for i := range want.TopologySpreadConstraints {
		want.TopologySpreadConstraints[i].LabelSelector = canary.Spec.Selector
	}
	for what, held := range map[string]bool{
		"its pod is otherwise the same":           reflect.DeepEqual(*want, canary.Spec.Template.Spec),
		"it has one replica":                      canary.Spec.Replicas != nil && *canary.Spec.Replicas == 1,
		"the first Deployment leaves its pods be": !labels.SelectorFromSet(first.Spec.Selector.MatchLabels).Matches(pods),
		"its Service has its pods":                labels.SelectorFromSet(service.Spec.Selector).Matches(pods),
		"its Service is scraped":                  reflect.DeepEqual(service.Labels, objects["Service/courier-metrics"].GetLabels()),
	} {
		if !held {
			t.Errorf("it is not so that %s", what)
		}
	}
}

func TestTheCanaryAloneGetsThePlan(t *testing.T) {
	t.Parallel()
	objects := template(t, "--set=canary.image.tag=v2,canary.steps={1,10,100},canary.namespace=team-b,extraArgs={--zap-devel}", "--set-literal=canary.selector=tier in (a,b)")
	for name, want := range map[string][]string{
		"Deployment/courier":        {"--zap-devel"},
		"Deployment/courier-canary": {"--zap-devel", "--canary-steps=1,10,100", "--canary-interval=5m", "--canary-namespace=team-b", "--canary-selector=tier in (a,b)"},
	} {
		if args := accepted[appsv1.Deployment](t, objects, name).Spec.Template.Spec.Containers[0].Args; !slices.Equal(args[len(args)-len(want):], want) {
			t.Errorf("%s has the arguments %q, which should end in %q", name, args, want)
		}
	}
}

// Argo CD renders a chart as "helm template" does, which finds nothing in the cluster.
func TestASecondEnvironmentRendersNoCRD(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]bool{"environment=prod": true, "environment=Live,defaultEnvironment=live": true, "environment=staging": false} {
		if got := template(t, "--set="+values)["CustomResourceDefinition/tokens.courier.envshard.dev"] != nil; got != want {
			t.Errorf("with %s, that it has the CRDs is %t", values, got)
		}
	}
}

func TestAnAutoscalerTakesThePlaceOfTheReplicaCount(t *testing.T) {
	t.Parallel()
	objects := template(t, "--set=autoscaling.enabled=true")
	spec := accepted[autoscalingv2.HorizontalPodAutoscaler](t, objects, "HorizontalPodAutoscaler/courier").Spec
	if pods := spec.Metrics[0].Pods; pods.Metric.Name != "envshard_utilization_ratio" || pods.Target.AverageValue.MilliValue() != 700 {
		t.Errorf("it goes by %+v", pods)
	}
	if replicas := accepted[appsv1.Deployment](t, objects, "Deployment/"+spec.ScaleTargetRef.Name).Spec.Replicas; replicas != nil {
		t.Errorf("each upgrade would set the replicas to %d", *replicas)
	}
	// "helm upgrade --reuse-values" from the first release has neither value.
	if old := template(t, "--set=autoscaling=null,canary=null"); !reflect.DeepEqual(old, template(t)) {
		t.Error("without the values, the chart is not the default one")
	}
}
