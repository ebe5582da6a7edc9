package courier

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

func TestExport(t *testing.T) {
	t.Parallel()
	courier := start(t, newEnvironment(), "--export-kinds=Service, configmap,Namespace")

	courier.subtest(t, "follows its source", func(s *space) {
		service := create(s, &corev1.Service{ObjectMeta: s.allowed("db"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 5432}}}})
		export := create(s, &v1alpha1.Export{ObjectMeta: s.meta("db"), Spec: v1alpha1.ExportSpec{
			Source:        v1alpha1.ExportSource{APIVersion: "v1", Kind: "Service", Name: "db"},
			Values:        map[string]string{"value": "{.spec.clusterIP}:{.spec.ports[0].port}"},
			ConfigMapName: "db-address",
		}})
		s.await(export, "Ready", "Exported")
		s.awaitValue("db-address", service.Spec.ClusterIP+":5432")
		s.must(is(len(export.Finalizers), 0))

		s.patch(service, `{"metadata":{"labels":{"unrelated":"change"}}}`)
		s.patch(service, `{"spec":{"ports":[{"port":5433}]}}`)
		s.awaitValue("db-address", service.Spec.ClusterIP+":5433")
		s.expectWrites("configmaps", "create", "update")
		s.expectWrites("exports/status", "patch")

		s.remove(export)
		s.awaitGone(s.configMap("db-address"))
	})

	courier.subtest(t, "has its ConfigMap put right", func(s *space) {
		s.source("settings", "x")
		s.await(s.export("copy", "v1", "ConfigMap", "settings", "data.value"), "Ready", "Exported")
		s.patch(s.configMap("copy"), `{"data":{"value":"edited"}}`)
		s.awaitValue("copy", "x")
		s.delete(s.configMap("copy"))
		s.awaitValue("copy", "x")
		s.patch(s.configMap("copy"), `{"metadata":{"labels":{"app.kubernetes.io/managed-by":null}}}`)
		s.awaitLabelRestored(s.configMap("copy"))
		s.expectWrites("configmaps", "create", "update", "create", "patch")
	})

	courier.subtest(t, "needs its source's consent", func(s *space) {
		export := s.export("copy", "v1", "ConfigMap", "settings", "data.value")
		s.await(export, "Stalled", "SourceNotFound")
		source := create(s, &corev1.ConfigMap{ObjectMeta: s.meta("settings"), Data: map[string]string{"value": "x"}})
		s.await(export, "Stalled", "SourceNotAllowed")
		s.expectWrites("configmaps")
		s.allow(source)
		s.awaitValue("copy", "x")
		s.disallow(source)
		s.awaitGone(s.configMap("copy"))
		s.await(export, "Stalled", "SourceNotAllowed")
	})

	courier.subtest(t, "says what is wrong with a path and keeps the last data", func(s *space) {
		value := strings.Repeat("private", 50_000)
		s.source("settings", value)
		export := s.export("copy", "v1", "ConfigMap", "settings", "data.value")
		s.awaitValue("copy", value)
		for reason, expression := range map[string]string{
			"InvalidPath":  "{.data[",
			"PathNotFound": ".data.value[?(@.x)]",
			"TooLarge":     strings.Repeat("{.data.value}", 4),
		} {
			s.patch(export, `{"spec":{"values":{"value":%q}}}`, expression)
			if message := s.await(export, "Stalled", reason); strings.Contains(message, "private") {
				s.Errorf("the message quotes the value: %s", message)
			}
		}
		s.expectWrites("configmaps", "create")

		// Nobody would be watching the old source's label any more.
		s.source("other", "x")
		s.patch(export, `{"spec":{"source":{"name":"other"},"values":{"value":"data.absent"}}}`)
		s.awaitGone(s.configMap("copy"))
	})

	courier.subtest(t, "reads only namespaced objects of the listed kinds", func(s *space) {
		create(s, &corev1.Secret{ObjectMeta: s.allowed(s.name)})
		s.account(s.name)
		s.allow(s.namespace())
		for n, kind := range []string{"Secret", "secret", "ServiceAccount", "Namespace"} {
			s.await(s.export(fmt.Sprint("copy-", n), "v1", kind, s.name, "metadata.name"), "Stalled", "KindNotAllowed")
		}
		s.expectWrites("configmaps")
	})

	courier.subtest(t, "leaves a stranger's ConfigMap alone", func(s *space) {
		s.source("settings", "x")
		create(s, &corev1.ConfigMap{ObjectMeta: s.meta("copy"), Data: map[string]string{"value": "theirs"}})
		export := s.export("copy", "v1", "ConfigMap", "settings", "data.value")
		s.await(export, "Stalled", "NameTaken")
		s.remove(export)
		cluster.ExpectQuiet(s.T, s.writes("configmaps"), quietPeriod)
		s.expectWrites("configmaps")
	})

	courier.subtest(t, "may feed another but not itself", func(s *space) {
		s.source("settings", "x")
		a := s.export("a", "v1", "ConfigMap", "settings", "a{.data.value}")
		s.awaitValue("a", "ax")
		s.allow(s.configMap("a"))
		b := s.export("b", "v1", "ConfigMap", "a", "b{.data.value}")
		s.awaitValue("b", "bax")
		s.await(b, "Ready", "Exported")
		s.allow(s.configMap("b"))

		for _, source := range []string{"b", "a"} {
			s.patch(a, `{"spec":{"source":{"name":%q}}}`, source)
			s.await(a, "Stalled", "Cycle")
		}
		cluster.ExpectQuiet(s.T, s.writes("configmaps"), quietPeriod)
		s.expectWrites("configmaps", "create", "create")
		s.must(errors.Join(s.get(b), is(meta.FindStatusCondition(b.Status.Conditions, "Ready").Status, metav1.ConditionTrue)))

		s.patch(a, `{"spec":{"source":{"name":"settings"},"values":{"value":"A{.data.value}"}}}`)
		s.awaitValue("b", "bAx")
	})
}
