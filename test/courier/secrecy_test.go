package courier

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

func TestNoSecretReachesALogSpanMetricEventOrStatus(t *testing.T) {
	t.Parallel()
	server := newIssuer(t)
	courier := start(t, newEnvironment(), server.flag(), "--zap-log-level=10", "--give-up-after=3s", "OTEL_TRACES_EXPORTER=console",
		"GORACE=atexit_sleep_ms=0 suppressions=testdata/races.txt")
	s := newSpace(t, courier.environment)
	c := server.credentials(s, time.Hour)

	var mu sync.Mutex
	secrets := []string{c.secret, url.QueryEscape(c.id) + ":" + url.QueryEscape(c.secret)}
	haystacks := map[string]string{}
	snapshot := func() {
		for name, list := range map[string]client.ObjectList{"statuses": &v1alpha1.TokenList{}, "Events": &corev1.EventList{}} {
			s.must(cluster.Client.List(t.Context(), list))
			text, err := json.Marshal(list)
			s.must(err)
			haystacks[name] += string(text)
		}
	}
	// Every token counts, also one that never gets into a Secret.
	c.answer(func(w http.ResponseWriter, r *http.Request) {
		recorder := httptest.NewRecorder()
		server.provider.ServeHTTP(recorder, r)
		var reply struct {
			Token string `json:"access_token"`
		}
		if json.Unmarshal(recorder.Body.Bytes(), &reply) == nil && reply.Token != "" {
			mu.Lock()
			secrets = append(secrets, reply.Token)
			mu.Unlock()
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(recorder.Code)
		_, _ = recorder.Body.WriteTo(w)
	})

	s.account("builder")
	s.accountToken("ci", "builder")
	accountToken := s.awaitText("ci", "")
	token := s.oauth2Token("api")
	s.await(token, "Ready", "Issued")

	// The API server quotes the token.
	undo := s.refuseSecrets()
	unstored := s.oauth2Token("unstored")
	if message := s.await(unstored, "Reconciling", "StoreFailed"); !strings.Contains(message, "no room for [redacted]") {
		t.Errorf("the message is %q", message)
	}
	snapshot()
	s.remove(unstored)
	undo()

	// The issuer quotes all that it was sent.
	c.answer(func(w http.ResponseWriter, r *http.Request) {
		echo := fmt.Sprint(c.secret, " ", r.Header.Get("Authorization"), " ", r.PostFormValue("token"))
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		_, _ = fmt.Fprintf(w, `{"error":%q,"error_description":%[1]q}`, echo)
	})
	s.await(s.oauth2Token("refused"), "Reconciling", "IssueFailed")
	s.patch(token, `{"metadata":{"finalizers":["courier.envshard.dev/finalizer","example.com/keep-the-status"]}}`)
	s.delete(token)
	s.eventually("courier to give up", func() error { return is(len(s.unrevoked()), 1) })
	snapshot()
	haystacks["metrics"] = courier.scrape(t)
	courier.Terminate()
	haystacks["logs and spans"] = courier.Logs()

	// An empty haystack would hide nothing.
	for name, want := range map[string]string{"statuses": "400 Bad Request", "Events": "400 Bad Request", "metrics": "envshard_token_cache", "logs and spans": `"SpanContext"`} {
		if !strings.Contains(haystacks[name], want) {
			t.Errorf("the %s lack %q", name, want)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	for n, secret := range append(secrets, accountToken) {
		for _, form := range []string{secret, url.QueryEscape(secret), base64.StdEncoding.EncodeToString([]byte(secret))} {
			for name, haystack := range haystacks {
				if at := strings.Index(haystack, form); at >= 0 {
					t.Errorf("secret %d is in the %s, after: %s", n, name, haystack[max(at-300, 0):at])
				}
			}
		}
	}
	// client-go dumps protobuf bodies in hexadecimal, which the search above would miss.
	if strings.Contains(haystacks["logs and spans"], "Response Body") {
		t.Error("client-go logs the bodies of replies")
	}
}
