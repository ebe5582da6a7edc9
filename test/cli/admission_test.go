package cli

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"envshard.dev/envshard/test/internal/harness"
)

// admit has a mutating webhook judge the operator's updates of the site's Tokens.
func (s *site) admit(judge func(context.Context, admission.Request) admission.Response) {
	var called atomic.Bool
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(ctx context.Context, request admission.Request) admission.Response {
		if called.Store(true); request.UserInfo.Username != s.name+"-operator" {
			return admission.Allowed("")
		}
		return judge(ctx, request)
	})})
	s.t.Cleanup(server.Close)
	cluster.Create(s.t, &admissionv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: s.name},
		Webhooks: []admissionv1.MutatingWebhook{{
			Name: "judge.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone), TimeoutSeconds: new(int32(30)),
			ClientConfig:      admissionv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"kubernetes.io/metadata.name": s.name}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"tokens"}},
			}},
		}},
	})
	s.create("probe")
	harness.Eventually(s.t, "the webhook to be called", func() error {
		err := cluster.Client.Patch(s.t.Context(), s.token("probe"), client.RawPatch(types.MergePatchType, []byte("{}")))
		return harness.Expect(called.Load(), "it was not: %v", err)
	})
	s.delete("probe")
}

func scrape(t *testing.T, address string) string {
	response, err := http.Get("http://" + address + "/metrics")
	harness.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Must(t, err)
	return string(text)
}

// awaitSeries waits for a line of the metrics that has all the parts.
func awaitSeries(t *testing.T, address string, parts ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("a series with ", parts), func() error {
		for line := range strings.Lines(scrape(t, address)) {
			found := 0
			for _, part := range parts {
				if strings.Contains(line, part) {
					found++
				}
			}
			if found == len(parts) {
				return nil
			}
		}
		return io.EOF
	})
}

// A webhook chooses its status. 404, 409 and 422 are also those of a lost race.
func TestARefusedClaimIsReportedWithTheServersReason(t *testing.T) {
	s := newSite(t)
	var lenient atomic.Bool
	s.admit(func(_ context.Context, request admission.Request) admission.Response {
		var code int32
		switch _, err := fmt.Sscanf(request.Name, "code-%d", &code); {
		case lenient.Load():
		case err == nil:
			return admission.Errored(code, fmt.Errorf("no claim on %s", request.Name))
		case request.Name == "unlabelled":
			var object map[string]map[string]json.RawMessage
			_ = json.Unmarshal(request.Object.Raw, &object) // apiVersion and kind do not fit.
			return admission.PatchResponseFromRaw(request.Object.Raw, []byte(strings.Replace(string(request.Object.Raw), string(object["metadata"]["labels"]), "{}", 1)))
		}
		return admission.Allowed("")
	})
	refused := []string{"code-403", "code-404", "code-409", "code-422", "code-500", "unlabelled"}
	s.create(append(refused, "fine")...)
	metrics := harness.FreeAddress(t)
	s.start("prod", "--metrics-bind-address", metrics)
	s.await("prod", "fine")
	awaitSeries(t, metrics, "envshard_objects_held", "} 7")

	var status operatorStatus
	harness.Eventually(t, "status to show each", func() error {
		status = s.status()
		return harness.Expect(status.Ownerless == 0 && reasons(status.Problems) == "WriteRefused "+strings.Join(refused, ", WriteRefused "), "it has %+v", status.Problems)
	})
	for _, p := range status.Problems {
		if p.Object.Name == "unlabelled" {
			expectText(t, p.Message, "its labels disagree", "mutating webhook")
		} else {
			expectText(t, p.Message, "no claim on "+p.Object.Name)
		}
	}
	expectText(t, s.run("explain token/code-422").Stdout, "prod works on it", "cannot be routed", "no claim on code-422")
	expectText(t, s.run("explain token/unlabelled").Stdout, "prod has it", "mutating webhook")

	lenient.Store(true)
	harness.Eventually(t, "the claims to be stored", func() error {
		problems := reasons(s.status().Problems)
		return harness.Expect(problems == "", "it has %s", problems)
	})
}

func TestASlowWebhookHoldsUpOnlyItsOwnObjects(t *testing.T) {
	s := newSite(t)
	var held, timedOut atomic.Int32
	s.admit(func(ctx context.Context, request admission.Request) admission.Response {
		if strings.HasPrefix(request.Name, "slow") {
			held.Add(1)
			select {
			case <-t.Context().Done():
			case <-ctx.Done():
				timedOut.Add(1)
			}
		}
		return admission.Allowed("")
	})
	s.start("prod", "--lease-duration=10m") // A lapse would end the slow claims too.
	for i := range scale(30, 100) {
		s.create(fmt.Sprint("slow-", i))
	}
	began, quick := time.Now(), numbered(10)
	s.create(quick...)
	s.await("prod", quick...)
	expectWithin(t, "reconciling ten others", time.Since(began), 5*time.Second)
	if timedOut.Load() > 0 {
		t.Errorf("the others waited until %d of %d slow claims had timed out", timedOut.Load(), held.Load())
	}
}

func TestAnObjectWhoseReleaseIsRefusedIsShownWithItsHolder(t *testing.T) {
	s := newSite(t)
	var strict atomic.Bool
	s.admit(func(_ context.Context, request admission.Request) admission.Response {
		return admission.ValidationResponse(!strict.Load() || request.Name != "held", "it is frozen")
	})
	s.create("held")
	s.start("prod")
	s.await("prod", "held")
	s.start("staging")
	strict.Store(true)
	s.annotate("held", s.key("environment"), "staging")
	s.awaitProblems("WriteRefused held")

	expectText(t, s.run("explain token/held").Stdout, "prod works on it", "it is frozen")
	startWatch(t, s.command("watch token/held --children none")).await("route: to staging", "owner: prod")
}
