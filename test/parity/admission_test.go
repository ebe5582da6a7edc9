package parity

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/proxy"
)

// admit has a webhook that fails closed judge the writes of an operation in the fleet's
// namespace. It returns once probe, which makes such a write, is refused.
func (f *fleet) admit(operation admissionv1.OperationType, handler http.Handler, probe func() error) {
	f.Helper()
	server := httptest.NewTLSServer(handler)
	f.Cleanup(server.Close)
	f.cluster.Create(f, &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: f.namespace},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "rules.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			ClientConfig:      admissionv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: f.namespace}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{operation},
				Rule:       admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"*"}, Scope: new(admissionv1.NamespacedScope)},
			}},
		}},
	})
	harness.Eventually(f, "the webhook to count", func() error {
		err := probe()
		return harness.Expect(err != nil && strings.Contains(err.Error(), "rules.example.com"), "the answer is %v", err)
	})
}

// allowsEverything serves a webhook at the address that the test has noted.
var allowsEverything = habit("webhook", func(o *operator) (err error) {
	place := o.read("webhook")[0]
	server, ok := o.GetWebhookServer().(*webhook.DefaultServer)
	if !ok {
		return errors.New("the webhook server is not the default one")
	}
	var port string
	server.Options.Host, port, _ = net.SplitHostPort(place.Key)
	server.Options.CertDir = place.Text
	server.Options.Port, err = strconv.Atoi(port)
	server.Register("/", &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response { return admission.Allowed("") })})
	return errors.Join(err, habits[plain](o))
})

func TestAnOperatorStartsBehindItsOwnWebhook(t *testing.T) {
	quick(t, allowsEverything, func(f *fleet) {
		objects := f.create(3, nil)
		address, probes, dir := harness.FreeAddress(f), harness.FreeAddress(f), f.TempDir()
		certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
		harness.Must(f, errors.Join(err, os.WriteFile(filepath.Join(dir, "tls.crt"), certificate, 0o600), os.WriteFile(filepath.Join(dir, "tls.key"), key, 0o600)))
		authority, err := cert.NewPoolFromBytes(certificate)
		harness.Must(f, err)
		f.note("webhook", address, dir)

		// The test plays the Service, which sends nothing to a pod that is not ready.
		pod := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: address})
		pod.Transport, pod.ErrorLog = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authority}}, log.New(io.Discard, "", 0)
		service := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if response, err := http.Get("http://" + probes + "/readyz"); err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
				http.Error(w, "no endpoints", http.StatusServiceUnavailable)
				return
			}
			pod.ServeHTTP(w, r)
		})
		f.admit(admissionv1.OperationAll, service, func() error {
			return f.cluster.Client.Create(f.Context(), &corev1.Secret{ObjectMeta: f.meta("probe")}, client.DryRunAll)
		})

		f.start("--leader-elect", "--health-probe-bind-address", probes)
		f.awaitReady(probes)
		f.awaitServed(objects...)
	})
}

// cleansUp notes the objects that it finds gone.
var cleansUp = habit("cleans-up", func(o *operator) error {
	serve := o.forConfigMaps(func(context.Context, *corev1.ConfigMap) (ctrl.Result, error) {
		time.Sleep(100 * time.Millisecond)
		return ctrl.Result{RequeueAfter: 200 * time.Millisecond}, nil
	})
	return o.complete(o.configMaps(), &corev1.ConfigMap{}, func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		if apierrors.IsNotFound(o.GetClient().Get(ctx, request.NamespacedName, &corev1.ConfigMap{})) {
			o.note("gone", request.Name, "")
		}
		return serve(ctx, request)
	})
})

// refuseUpdates has admission refuse every update until relent is called.
func (f *fleet) refuseUpdates(probed string) (relent func()) {
	var lenient atomic.Bool
	f.admit(admissionv1.Update, &admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, request admission.Request) admission.Response {
		return admission.ValidationResponse(lenient.Load() || request.Kind.Kind != "ConfigMap", "spec.size is required")
	})}, func() error { return f.cluster.Client.Update(f.Context(), f.get(probed), client.DryRunAll) })
	return func() { lenient.Store(true) }
}

func TestObjectsThatAdmissionHasOutgrownAreServedAndCleanedUp(t *testing.T) {
	quick(t, cleansUp, func(f *fleet) {
		objects := f.create(5, nil)
		f.refuseUpdates(objects[0])
		f.join()
		f.awaitServed(objects...)
		harness.Must(f, f.cluster.Client.Delete(f.Context(), f.get(objects[0])))
		f.await("gone", "", objects[0])

		first, second := f.processes[0], f.join()
		first.Terminate()
		for _, name := range objects[1:] {
			f.await(served, second.name, name)
		}
		f.expectOneOwner()
	})
}

func TestAnotherEnvironmentWaitsForAnObjectThatHadNoClaim(t *testing.T) {
	slow(t, cleansUp, func(f *fleet) {
		if f.mode == leaderElection {
			f.Skip("it has no environments")
		}
		objects := f.create(5, nil)
		relent := f.refuseUpdates(objects[0])
		prod, laptop := f.join(), f.join("--environment", "laptop")
		f.awaitServed(objects...)
		if text := f.envshardCommand("explain", "-n", f.namespace, "configmap/"+objects[0]); !strings.Contains(text, "cannot be routed") || !strings.Contains(text, "prod works on it") {
			f.Errorf("explain says:\n%s", text)
		}

		// The laptop hears of the route long before prod does.
		prod.Inject(proxy.Fault{Traffic: proxy.Objects, WatchLag: 5 * time.Second})
		relent()
		for _, name := range objects {
			f.patch(&corev1.ConfigMap{ObjectMeta: f.meta(name)}, `{"metadata":{"annotations":{"parity.envshard.dev/environment":"laptop"}}}`)
		}
		for _, name := range objects {
			f.await(served, laptop.name, name)
		}
		moved := map[string]bool{}
		for _, e := range f.read(begin) {
			if moved[e.Key] = moved[e.Key] || e.Process == laptop.name; moved[e.Key] && e.Process == prod.name {
				f.Fatalf("prod reconciled %s after the laptop had begun", e.Key)
			}
		}
		f.expectOneOwner()
	})
}
