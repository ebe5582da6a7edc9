package courier

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// restore creates an object here from its backup, as a backup tool does: with a
// new uid, and with no owners but those given.
func restore[T client.Object](s *space, backup T, owners ...metav1.OwnerReference) T {
	s.Helper()
	object := backup.DeepCopyObject().(T)
	object.SetNamespace(s.name)
	object.SetUID("")
	object.SetResourceVersion("")
	object.SetManagedFields(nil)
	object.SetOwnerReferences(owners)
	return create(s, object)
}

const unservedVersion = "courier.envshard.dev/v0"

// formerOwner is a child's reference to its owner from before the backup. The
// garbage collector would race courier to delete such a child, so the reference
// names a version that the collector cannot look up.
func formerOwner(child client.Object) metav1.OwnerReference {
	owner := *metav1.GetControllerOf(child)
	owner.APIVersion, owner.UID = unservedVersion, "gone-"+owner.UID
	return owner
}

func (s *space) expectControlled(child, owner client.Object) {
	s.Helper()
	uid := child.GetUID()
	s.must(s.get(child))
	s.must(errors.Join(is(child.GetUID(), uid), is(metav1.IsControlledBy(child, owner), true), is(len(child.GetOwnerReferences()), 1)))
}

func TestARestoreFromABackup(t *testing.T) {
	t.Parallel()
	server := newIssuer(t)
	courier := start(t, newEnvironment(), server.flag(), "--revoke-replaced-after=0s")

	original := newSpace(t, courier.environment)
	c := server.credentials(original, time.Hour)
	account, source := original.account("builder"), original.source("settings", "x")
	api, ci := original.oauth2Token("api"), original.accountToken("ci", "builder")
	export := original.export("copy", "v1", "ConfigMap", "settings", "data.value")
	original.await(api, "Ready", "Issued")
	original.await(ci, "Ready", "Issued")
	original.await(export, "Ready", "Exported")
	apiSecret, ciSecret, configMap := original.secret("api"), original.secret("ci"), original.configMap("copy")
	original.must(errors.Join(original.get(apiSecret), original.get(ciSecret), original.get(configMap)))

	for name, restoreChild := range map[string]func(*space, client.Object) client.Object{
		"that drops owners": func(s *space, child client.Object) client.Object { return restore(s, child) },
		"that keeps owners": func(s *space, child client.Object) client.Object { return restore(s, child, formerOwner(child)) },
		"of Secrets that do not name their Token": func(s *space, child client.Object) client.Object {
			child = child.DeepCopyObject().(client.Object)
			delete(child.GetAnnotations(), "courier.envshard.dev/made-for")
			return restore(s, child)
		},
	} {
		courier.subtest(t, name, func(s *space) {
			create(s, c.credentials(s))
			restore(s, account)
			restore(s, source)
			children := []client.Object{restoreChild(s, apiSecret), restoreChild(s, ciSecret), restoreChild(s, configMap)}
			api, ci, export := restore(s, api), restore(s, ci), restore(s, export)
			s.await(api, "Ready", "Issued")
			s.await(ci, "Ready", "Issued")
			s.await(export, "Ready", "Exported")
			for n, owner := range []client.Object{api, ci, export} {
				s.expectControlled(children[n], owner)
			}

			old := string(apiSecret.Data["token"])
			text := s.awaitText("api", old)
			s.must(errors.Join(is(server.lookUp(text).live(), true), is(s.reviewed(s.awaitText("ci", "")), "system:serviceaccount:"+s.name+":builder")))
			s.remove(api)
			// The Token that was backed up still uses its token.
			s.must(errors.Join(is(server.lookUp(text).live(), false), is(server.lookUp(old).live(), true), is(len(s.unrevoked()), 0)))
		})
	}

	courier.subtest(t, "leaves alone what was not made for the Token", func(s *space) {
		restore(s, account)
		renamed := func(name string) *corev1.Secret {
			secret := ciSecret.DeepCopy()
			secret.Name = name
			return secret
		}
		restore(s, renamed("copied"))
		restore(s, renamed("owned"), formerOwner(ciSecret))
		labelled := s.secret("labelled")
		labelled.Labels, labelled.Data = ciSecret.Labels, ciSecret.Data
		create(s, labelled)
		for _, name := range []string{"copied", "owned", "labelled"} {
			token := s.accountToken(name, "builder")
			s.await(token, "Stalled", "NameTaken")
			s.remove(token)
		}
		s.expectWrites("secrets")
	})
}
