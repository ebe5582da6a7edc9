package courier

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// quietPeriod is how long a test watches for something that must not happen.
const quietPeriod = 2 * time.Second

// A space is one test's namespace.
type space struct {
	*testing.T
	name, environment string
}

func newSpace(t *testing.T, environment string) *space {
	s := &space{T: t, name: cluster.Namespace(t)}
	s.route(environment)
	return s
}

// subtest runs a test in parallel, in a namespace of its own.
func (i *instance) subtest(t *testing.T, name string, test func(*space)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(newSpace(t, i.environment))
	})
}

func (s *space) namespace() *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.name}}
}

func (s *space) route(environment string) {
	s.Helper()
	s.environment = environment
	s.patch(s.namespace(), `{"metadata":{"annotations":{"courier.envshard.dev/environment":%q}}}`, environment)
}

func (s *space) must(err error) {
	s.Helper()
	harness.Must(s.T, err)
}

func (s *space) eventually(what string, check func() error) {
	s.Helper()
	harness.Eventually(s.T, what, check)
}

func (s *space) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.name, Name: name}
}

func (s *space) allowed(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.name, Name: name, Labels: map[string]string{v1alpha1.AllowLabel: "true"}}
}

func create[T client.Object](s *space, object T) T {
	s.Helper()
	cluster.Create(s.T, object)
	return object
}

func (s *space) get(object client.Object) error {
	return cluster.Client.Get(s.Context(), client.ObjectKeyFromObject(object), object)
}

func (s *space) tryPatch(object client.Object, format string, args ...any) error {
	return cluster.Client.Patch(s.Context(), object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...)))
}

func (s *space) patch(object client.Object, format string, args ...any) {
	s.Helper()
	s.must(s.tryPatch(object, format, args...))
}

func (s *space) allow(object client.Object) {
	s.Helper()
	s.patch(object, `{"metadata":{"labels":{%q:"true"}}}`, v1alpha1.AllowLabel)
}

func (s *space) disallow(object client.Object) {
	s.Helper()
	s.patch(object, `{"metadata":{"labels":{%q:null}}}`, v1alpha1.AllowLabel)
}

func (s *space) delete(object client.Object, options ...client.DeleteOption) {
	s.Helper()
	s.must(cluster.Client.Delete(s.Context(), object, options...))
}

// remove deletes an object and waits until it has gone.
func (s *space) remove(object client.Object, options ...client.DeleteOption) {
	s.Helper()
	s.delete(object, options...)
	s.awaitGone(object)
}

func (s *space) awaitGone(object client.Object) {
	s.Helper()
	s.eventually(fmt.Sprintf("%T %s to go", object, object.GetName()), func() error {
		if err := s.get(object); !apierrors.IsNotFound(err) {
			return fmt.Errorf("it has the finalizers %v (error %w)", object.GetFinalizers(), err)
		}
		return nil
	})
}

func statusOf(object client.Object) v1alpha1.Status {
	if token, ok := object.(*v1alpha1.Token); ok {
		return token.Status.Status
	}
	return object.(*v1alpha1.Export).Status
}

// await waits for a true condition of the object's latest generation, and returns its message.
func (s *space) await(object client.Object, kind, reason string) (message string) {
	s.Helper()
	s.eventually(fmt.Sprintf("%s to be %s, with the reason %s", object.GetName(), kind, reason), func() error {
		s.must(s.get(object))
		status := statusOf(object)
		c := meta.FindStatusCondition(status.Conditions, kind)
		if c == nil || c.Status != metav1.ConditionTrue || c.Reason != reason || status.ObservedGeneration != object.GetGeneration() {
			return fmt.Errorf("its status is %+v", status)
		}
		message = c.Message
		return nil
	})
	return message
}

func (s *space) account(name string) *corev1.ServiceAccount {
	s.Helper()
	return create(s, &corev1.ServiceAccount{ObjectMeta: s.allowed(name)})
}

func (s *space) accountToken(name, account string) *v1alpha1.Token {
	s.Helper()
	return create(s, &v1alpha1.Token{ObjectMeta: s.meta(name), Spec: v1alpha1.TokenSpec{ServiceAccount: &v1alpha1.ServiceAccountSource{Name: account}}})
}

// oauth2Token uses the Secret "credentials".
func (s *space) oauth2Token(name string, scopes ...string) *v1alpha1.Token {
	s.Helper()
	return create(s, &v1alpha1.Token{ObjectMeta: s.meta(name), Spec: v1alpha1.TokenSpec{OAuth2: &v1alpha1.OAuth2Source{CredentialsSecret: "credentials", Scopes: scopes}}})
}

// export copies one expression into the key "value".
func (s *space) export(name, apiVersion, kind, source, expression string) *v1alpha1.Export {
	s.Helper()
	return create(s, &v1alpha1.Export{ObjectMeta: s.meta(name), Spec: v1alpha1.ExportSpec{
		Source: v1alpha1.ExportSource{APIVersion: apiVersion, Kind: kind, Name: source},
		Values: map[string]string{"value": expression},
	}})
}

func (s *space) secret(name string) *corev1.Secret { return &corev1.Secret{ObjectMeta: s.meta(name)} }

func (s *space) configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: s.meta(name)}
}

// source is a ConfigMap that may be exported, with the key "value".
func (s *space) source(name, value string) *corev1.ConfigMap {
	s.Helper()
	return create(s, &corev1.ConfigMap{ObjectMeta: s.allowed(name), Data: map[string]string{"value": value}})
}

// awaitText returns the token in a Secret, once there is one other than old.
func (s *space) awaitText(name, old string) (text string) {
	s.Helper()
	s.eventually("a token in Secret "+name, func() error {
		secret := s.secret(name)
		err := s.get(secret)
		if text = string(secret.Data["token"]); err == nil && (text == "" || text == old) {
			err = errors.New("it has none, or the old one")
		}
		return err
	})
	return text
}

func (s *space) awaitValue(name, want string) {
	s.Helper()
	s.eventually("the value in ConfigMap "+name, func() error {
		configMap := s.configMap(name)
		return errors.Join(s.get(configMap), is(configMap.Data["value"], want))
	})
}

// writes selects the writes that courier made here to a resource, or to any if it is empty.
func (s *space) writes(resource string) sandbox.Filter {
	return sandbox.Filter{Namespace: s.name, Resource: resource, Where: func(r sandbox.Request) bool { return strings.HasPrefix(r.User, "env-") }}
}

// unrevoked returns the messages of the Events about this namespace's tokens.
func (s *space) unrevoked() (messages []string) {
	s.Helper()
	var events corev1.EventList
	s.must(cluster.Client.List(s.Context(), &events, client.InNamespace(leaseNamespace),
		client.MatchingFields{"reason": "TokenNotRevoked", "involvedObject.namespace": s.name}))
	for _, event := range events.Items {
		messages = append(messages, event.Message)
	}
	return messages
}

func (s *space) expectUnrevoked(cause string) {
	s.Helper()
	if messages := s.unrevoked(); len(messages) != 1 || !strings.Contains(messages[0], cause) {
		s.Errorf("the Events are %q, want one that says %q", messages, cause)
	}
}

// refuseSecrets has the API server refuse every write of a token to a Secret
// here, with a message that quotes it, until undo is called.
func (s *space) refuseSecrets() (undo func()) {
	s.Helper()
	s.must(cluster.Apply(s.Context(), fmt.Appendf(nil, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s, refuse: "true"}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [secrets]}]
  validations:
  - {expression: "!has(object.data) || !('token' in object.data)", messageExpression: "'no room for ' + string(object.data.token)"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, s.name)))
	s.patch(s.namespace(), `{"metadata":{"labels":{"refuse":"true"}}}`)
	s.eventually("the policy to take effect", func() error {
		probe := &corev1.Secret{ObjectMeta: s.meta("probe"), Data: map[string][]byte{"token": []byte("x")}}
		return is(apierrors.IsInvalid(cluster.Client.Create(s.Context(), probe, client.DryRunAll)), true)
	})
	return func() { s.patch(s.namespace(), `{"metadata":{"labels":{"refuse":null}}}`) }
}
