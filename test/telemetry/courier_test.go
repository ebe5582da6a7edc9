package telemetry

import (
	"net"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

// startCourier starts a process whose Leases are in namespace.
func startCourier(t *testing.T, namespace string, env []string, flags ...string) *harness.Process {
	t.Helper()
	cmd := cluster.Command(t, cluster.AsAdmin(t, "courier"), cluster.Build(t, harness.Courier),
		append([]string{"--lease-namespace", namespace, "--health-probe-bind-address=0"}, flags...)...)
	cmd.Env = append(cmd.Env, env...)
	return harness.Spawn(t, "courier "+strings.Join(flags, " "), cmd)
}

func allowed(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{v1alpha1.AllowLabel: "true"}}
}

// issue creates a Token and waits until it is ready.
func issue(t *testing.T, object *v1alpha1.Token) {
	t.Helper()
	cluster.Create(t, object)
	harness.Eventually(t, object.Name+" is ready", func() error {
		harness.Must(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object))
		return equal(meta.IsStatusConditionTrue(object.Status.Conditions, "Ready"), true)
	})
}

func TestAFrozenCollectorHoldsUpNeitherWorkNorShutdown(t *testing.T) {
	t.Parallel()
	// Outside the default environment, courier leaves the Tokens of other tests alone.
	namespace := cluster.Namespace(t)
	harness.Must(t, cluster.Client.Patch(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}},
		merge(`{"metadata":{"annotations":{"courier.envshard.dev/environment":"frozen"}}}`)))
	cluster.Create(t, &corev1.ServiceAccount{ObjectMeta: allowed(namespace, "builder")})
	// The kernel accepts connections, and nothing ever answers.
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	defer frozen.Close()

	for name, protocol := range map[string]string{"grpc": "grpc", "http": "http/protobuf"} {
		courier := startCourier(t, namespace, []string{
			"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + frozen.Addr().String(), "OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol,
			// Whatever waited for an export would wait for longer than the test does.
			"OTEL_EXPORTER_OTLP_TIMEOUT=3600000", "OTEL_BSP_EXPORT_TIMEOUT=3600000", "OTEL_METRIC_EXPORT_TIMEOUT=3600000",
			"OTEL_BSP_MAX_QUEUE_SIZE=2", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=1",
		}, "--environment=frozen")
		issue(t, token(namespace, name+"-first"))
		issue(t, token(namespace, name+"-second"))
		courier.Terminate()
		courier.AwaitLog("telemetry was lost")
	}
}
