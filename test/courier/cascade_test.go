package courier

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

var (
	foreground = client.PropagationPolicy(metav1.DeletePropagationForeground)
	orphan     = client.PropagationPolicy(metav1.DeletePropagationOrphan)
)

func (s *space) expectSecrets(names ...string) {
	s.Helper()
	var secrets corev1.SecretList
	s.must(cluster.Client.List(s.Context(), &secrets, client.InNamespace(s.name)))
	var got []string
	for _, secret := range secrets.Items {
		got = append(got, secret.Name)
	}
	s.must(is(fmt.Sprint(got), fmt.Sprint(names)))
}

func TestADeletionThatTheGarbageCollectorSeesFirst(t *testing.T) {
	t.Parallel()
	server := newIssuer(t)
	flags := []string{server.flag(), "--revoke-replaced-after=1h"}
	courier := start(t, newEnvironment(), flags...)
	s := newSpace(t, courier.environment)
	c := server.credentials(s, time.Hour)
	cascaded, orphaned := s.oauth2Token("cascaded"), s.oauth2Token("orphaned")
	// Each also has a replaced token to revoke.
	for _, token := range []*v1alpha1.Token{cascaded, orphaned} {
		s.await(token, "Ready", "Issued")
		s.patch(token, `{"spec":{"oauth2":{"scopes":["more"]}}}`)
		s.await(token, "Ready", "Issued")
	}
	courier.Terminate()

	s.delete(cascaded, foreground)
	s.delete(orphaned, orphan)
	s.awaitGone(s.secret("cascaded"))
	s.eventually("the collector to finish", func() error { return errors.Join(s.get(orphaned), is(len(orphaned.Finalizers), 1)) })

	start(t, courier.environment, flags...)
	s.awaitGone(cascaded)
	s.awaitGone(orphaned)
	s.must(errors.Join(is(c.live(), 1), is(server.lookUp(s.awaitText("orphaned", "")).live(), true), is(len(s.unrevoked()), 0)))
	s.expectSecrets("credentials", "orphaned")
}

func TestAnOrphaningDeletionLeavesChildrenThatWork(t *testing.T) {
	t.Parallel()
	const count = 5
	server := newIssuer(t)
	s := newSpace(t, start(t, newEnvironment(), server.flag()).environment)
	c := server.credentials(s, time.Hour)
	s.account("builder")
	s.source("settings", "x")
	var owners, children []client.Object
	for n := range count {
		api, ci := s.oauth2Token(fmt.Sprint("api-", n)), s.accountToken(fmt.Sprint("ci-", n), "builder")
		export := s.export(fmt.Sprint("copy-", n), "v1", "ConfigMap", "settings", "data.value")
		s.await(api, "Ready", "Issued")
		s.await(ci, "Ready", "Issued")
		s.await(export, "Ready", "Exported")
		owners, children = append(owners, api, ci, export), append(children, s.secret(api.Name), s.secret(ci.Name), s.configMap(export.Name))
	}

	for _, owner := range owners {
		s.delete(owner, orphan)
	}
	for n, child := range children {
		s.awaitGone(owners[n])
		s.must(errors.Join(s.get(child), is(len(child.GetOwnerReferences()), 0)))
	}
	s.must(errors.Join(is(c.live(), count), is(len(s.unrevoked()), 0), is(s.reviewed(s.awaitText("ci-0", "")) != "", true)))

	again := s.oauth2Token("api-0")
	s.await(again, "Ready", "Issued")
	s.expectControlled(children[0], again)
}
