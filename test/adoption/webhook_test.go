package adoption

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"envshard.dev/envshard/test/internal/harness"
)

func TestWebhooksAreServedEverywhereWithOrWithoutALease(t *testing.T) {
	o := newOperator(t)
	var reachable atomic.Bool
	o.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if !reachable.Load() && strings.Contains(request.URL.Path, "/leases") {
				return nil, errors.New("the Leases are out of reach")
			}
			return next.RoundTrip(request)
		})
	})
	servers := map[string]webhook.Server{}
	o.setup = func(mgr manager.Manager, id string) error {
		server := servers[id]
		if id == "prod-2" { // It adds a server of its own.
			harness.Must(t, mgr.Add(server))
		} else {
			server = mgr.GetWebhookServer()
		}
		server.Register("/deny", &admission.Webhook{Handler: admission.HandlerFunc(
			func(_ context.Context, request admission.Request) admission.Response {
				if strings.Contains(string(request.Object.Raw), `"`+o.name+".envshard.dev/holder") {
					return admission.Denied("it sees a label of the library's")
				}
				return admission.Denied(id + " says no")
			})})
		return setupIdle(mgr, id)
	}
	dir, authority := servingCertificate(t)
	processes := map[string]process{}
	for _, id := range []string{"prod-1", "prod-2", "laptop"} {
		address, options := harness.FreeAddress(t), o.manager
		if servers[id] = webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: portOf(t, address), CertDir: dir}); id != "prod-2" {
			options.WebhookServer = servers[id]
		}
		processes[id] = o.run(id, options)
		// Each instance has a say in the Secrets that are labelled with its id.
		cluster.Create(t, &admissionv1.ValidatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: o.name + "-" + id},
			Webhooks: []admissionv1.ValidatingWebhook{{
				Name: "deny.example.com", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
				ClientConfig:   admissionv1.WebhookClientConfig{URL: new("https://" + address + "/deny"), CABundle: authority},
				ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{o.name: id}},
				Rules: []admissionv1.RuleWithOperations{{
					Operations: []admissionv1.OperationType{admissionv1.Create},
					Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"secrets"}},
				}},
			}},
		})
	}
	expectServed := func() {
		for id, p := range processes {
			harness.Eventually(t, "the readiness of "+id, probe(p.probes, "/readyz", http.StatusOK))
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "a", Labels: map[string]string{o.name: id, o.name + ".envshard.dev/holder": "prod"}}}
			harness.Eventually(t, "the webhook of "+id, denied(t, secret, id+" says no"))
			harness.Must(t, probe(p.probes, "/healthz", http.StatusOK)())
		}
	}
	expectServed()
	reachable.Store(true)
	expectServed()
}

// denied returns a check that a webhook refuses an object.
func denied(t *testing.T, object client.Object, reason string) func() error {
	return func() error {
		err := cluster.Client.Create(t.Context(), object.DeepCopyObject().(client.Object), client.DryRunAll)
		return harness.Expect(err != nil && strings.Contains(err.Error(), reason), "the answer is %v", err)
	}
}

// servingCertificate returns a directory for a webhook server, and its CA bundle.
func servingCertificate(t *testing.T) (dir string, authority []byte) {
	t.Helper()
	authority, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	harness.Must(t, err)
	dir = t.TempDir()
	harness.Must(t, errors.Join(os.WriteFile(filepath.Join(dir, "tls.crt"), authority, 0o600), os.WriteFile(filepath.Join(dir, "tls.key"), key, 0o600)))
	return dir, authority
}

func portOf(t *testing.T, address string) int {
	t.Helper()
	_, text, _ := net.SplitHostPort(address)
	port, err := strconv.Atoi(text)
	harness.Must(t, err)
	return port
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }
