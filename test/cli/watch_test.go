package cli

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
)

func (s *site) event(about client.Object, reason, message string) {
	s.t.Helper()
	gvk, err := cluster.Client.GroupVersionKindFor(about)
	harness.Must(s.t, err)
	s.make("reporter", strings.ToLower(reason), &corev1.Event{
		InvolvedObject: corev1.ObjectReference{APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind, Namespace: s.name, Name: about.GetName(), UID: about.GetUID()},
		Type:           corev1.EventTypeWarning, Reason: reason, Message: message,
	}, nil)
}

// The symptom: somebody suspends a Token, and a moment later it is not suspended.
func TestWhoWroteThisObject(t *testing.T) {
	s, _ := newProduction(t, "ci")
	token := s.get("ci")
	suspend := func(manager string, value bool) {
		s.write(manager, token, fmt.Sprintf(`{"spec":{"suspend":%t}}`, value))
	}
	suspend("kubectl-edit", true)
	suspend("gitops", false)

	w := startWatch(t, s.command("watch token/ci"))
	w.await("token/ci gitops had set spec.suspend$")
	suspend("kubectl-edit", true)
	suspend("gitops", false)
	w.await("token/ci kubectl-edit set spec.suspend$", "token/ci gitops set spec.suspend (back and forth)$")
	w.await("had set status.conditions[type=Ready].")
	w.Terminate()
	s.expectNoWrite()
	for line := range strings.Lines(w.Logs()) {
		// It watches every kind, and another test deletes that one.
		if strings.Contains(line, "Warning") && !strings.Contains(line, "gadgets") {
			t.Errorf("it warned: %s", line)
		}
	}
}

func TestWatchTellsOfOwnersRoutesAndPauses(t *testing.T) {
	s, prod := newProduction(t, "ci")
	w := startWatch(t, s.command("watch Token ci --children NONE"))
	first := s.explain("ci").Owner.Instance
	w.await("route: to prod, the default", "owner: prod, instance "+first)

	// A move within an environment writes nothing on the object.
	s.start("prod")
	prod.Terminate()
	var second string
	harness.Eventually(t, "the other instance to take over", func() error {
		if owner := s.explain("ci").Owner; owner != nil {
			second = owner.Instance
		}
		return harness.Expect(second != "" && second != first, "the last owner is %q", second)
	})
	w.await("owner: prod, instance "+first, "owner: prod, instance "+second)

	s.write("admin", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.name}}, `{"metadata":{"annotations":{"`+s.key("environment")+`":"staging"}}}`)
	// These come from two watches, in either order.
	w.await(`- route: to staging, by the namespace's "staging"`)
	w.await("owner: prod, instance "+second, "owner: nobody. ")
	s.run("route token/ci prod" + s.named())
	w.await("owner: nobody. ", `envshard route: to prod, by the object's "prod"`, "owner: prod")

	s.run("pause token/ci --reason", "the issuer is down")
	bob := s.as("bob")
	bob.run("pause token/ci --reason backup")
	bob.run("resume token/ci")
	s.run("resume token/ci")
	w.await("envshard paused it for "+s.name+", by "+s.name, "resumed it for "+s.name)
	expectEqual(t, "the pauses told of", strings.Count(w.output(), "paused it for"), 2)
	w.await(": the issuer is down$", ": backup$")

	s.delete("ci")
	w.await("(unknown) set metadata.deletion", "token/ci (unknown) deleted it")
	s.create("ci")
	w.await("deleted it", "created it with spec.serviceAccount", "route: to staging", "owner: nobody")
}

func TestWatchFollowsChildrenAtAnyDepth(t *testing.T) {
	s := newSite(t)
	root, old, stranger := &corev1.ConfigMap{}, &corev1.ConfigMap{}, &corev1.ConfigMap{Data: map[string]string{"a": "1"}}
	s.make("author", "root", root, nil)
	s.make("author", "stranger", stranger, nil)
	s.make("operator", "old", old, root)
	s.make("operator", "grandchild", &corev1.ServiceAccount{}, old)
	s.make("operator", "strangers-child", &corev1.ConfigMap{}, stranger)
	s.event(old, "Earlier", "from before")
	s.event(stranger, "Elsewhere", "about the stranger")

	w := startWatch(t, s.command("watch cm/root"))
	w.await("configmap/root (unknown) has no record of its writers")
	w.await("serviceaccount/grandchild operator had set metadata.ownerReferences[uid=" + string(old.UID) + "]$")
	w.await("configmap/old reporter Event Warning Earlier: from before")

	// These come faster than a watch on the new child can open.
	labels := map[string]string{"app": "web"}
	web := &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "web:1"}}},
	}}}
	s.make("operator", "web", web, root)
	web.Spec.Template.Spec.Containers[0].Image = "web:2"
	harness.Must(t, cluster.Client.Update(t.Context(), web, client.FieldOwner("updater")))
	s.event(web, "Later", "about the new child")
	harness.Must(t, cluster.Client.Delete(t.Context(), web))
	w.await("deployment/web operator created it with ", "deployment/web updater set spec.template.spec.containers[name=app].image$", "deployment/web (unknown) deleted it")
	w.await("deployment/web reporter Event Warning Later")
	if strings.Contains(w.output(), "stranger") {
		t.Fatalf("it shows what is no child:\n%s", w.output())
	}

	s.write("adopter", stranger, `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"root","uid":"`+string(root.UID)+`"}]}}`)
	w.await("configmap/stranger adopter had set")
	w.await("configmap/strangers-child operator had set")
	w.await("Elsewhere: about the stranger")
	expectText(t, w.Logs(), "Its owner and route are not shown: found no Lease")
}

func TestWatchNeverGuessesAWriter(t *testing.T) {
	s := newSite(t)
	root := &corev1.ConfigMap{Data: map[string]string{"a": "1", "b": "1"}}
	s.make("author", "root", root, nil)
	w := startWatch(t, s.command("watch cm/root --children none"))

	s.write("remover", root, `{"data":{"a":null}}`)
	w.await("configmap/root (unknown) removed data.a$")
	s.write("both", root, `{"data":{"b":null,"c":"1"}}`)
	w.await("configmap/root both set data.c; removed data.b$")

	// Of two writes within one second, the second leaves managedFields as they were.
	for i, last := 2, ""; last != fmt.Sprint(root.ManagedFields); i++ {
		last = fmt.Sprint(root.ManagedFields)
		s.write("both", root, fmt.Sprintf(`{"data":{"c":"%d"}}`, i))
	}
	w.await("configmap/root both (inferred) set data.c$")

	s.write("eraser", root, `{"metadata":{"managedFields":[{}]}}`)
	s.write("untracked", root, `{"data":{"d":"1"}}`)
	w.await("(unknown) wrote it, and no value differs", "(unknown) set data.d$")
}

func TestWatchShowsNoSecretAndNoEscape(t *testing.T) {
	const before, after, escape = "hunter2-first", "hunter2-second", "\x1b[2J\u009b\u202e\r"
	s := newSite(t)
	root := &corev1.ConfigMap{Data: map[string]string{"a": "1"}}
	secret := &corev1.Secret{StringData: map[string]string{"password": before}}
	secret.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: before}
	s.make("author", "root", root, nil)
	s.make("operator", "login", secret, root)
	var watches []timeline
	for _, flags := range []string{"", "-o wide", "-o json"} {
		watches = append(watches, startWatch(t, s.command("watch cm/root --children secrets,pods "+flags)))
	}
	await := func(phrase string) {
		for _, w := range watches {
			w.await(phrase)
		}
	}

	s.write("rotator", secret, `{"stringData":{"password":"`+after+`"}}`)
	s.event(root, "Refused", escape+"neither "+before+" nor "+base64.StdEncoding.EncodeToString([]byte(after))+" works")
	await("neither *** nor *** works")
	watches[0].await("secret/login rotator set data.password$")
	s.write("copier", root, `{"metadata":{"finalizers":["example.com/`+after+`"]},"data":{"`+before+`":""}}`)
	await("copier")
	watches[0].await("copier set data.***, metadata.finalizers[example.com/***]$")
	s.make("operator", "odd", &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name: "app", Image: "app", VolumeMounts: []corev1.VolumeMount{{Name: "v", MountPath: "/" + escape}},
	}}, Volumes: []corev1.Volume{{Name: "v"}}}}, root)
	watches[1].await(`volumeMounts[mountPath=/\x1b[2J\u009b\u202e\r].name`)
	s.write("on-call", root, `{"metadata":{"annotations":{"x.envshard.dev/paused":"\u001b[2J `+after+` has leaked"}}}`)
	await("*** has leaked")

	leak := regexp.MustCompile("hunter2|" + base64.StdEncoding.EncodeToString([]byte("hunter")) + "|[\x1b\u009b\u202e\r]")
	for _, w := range watches {
		if all := w.output() + w.Logs(); leak.MatchString(all) {
			t.Errorf("%q is in:\n%q", leak.FindString(all), all)
		}
	}
}

func TestWatchHidesASecretThatNoWatchHasShown(t *testing.T) {
	s := newSite(t)
	root, child := &corev1.ConfigMap{Data: map[string]string{"a": "1"}}, &corev1.ConfigMap{}
	secret := &corev1.Secret{StringData: map[string]string{"password": "hunter2-0"}}
	s.make("author", "root", root, nil)
	s.make("operator", "child", child, root)
	s.make("operator", "login", secret, child)
	s.spy(func(r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/secrets") && r.URL.Query().Has("watch") {
			<-r.Context().Done()
		}
	})
	var watches []timeline
	for _, children := range []string{"configmaps,secrets", "pods", "none"} {
		watches = append(watches, startWatch(t, s.command("watch cm/root --children "+children)))
	}
	expectHidden := func(phrase string) {
		t.Helper()
		for _, w := range watches {
			if w.await(phrase); strings.Contains(w.output(), "hunter2") {
				t.Errorf("a value is in:\n%s", w.output())
			}
		}
	}
	expectHidden("configmap/root")

	s.write("rotator", secret, `{"stringData":{"password":"hunter2-1"}}`)
	s.event(root, "Refused", "neither hunter2-0 nor hunter2-1 works")
	expectHidden("Refused")
	s.make("operator", "new", &corev1.Secret{StringData: map[string]string{"password": "hunter2-2"}}, root)
	s.write("copier", root, `{"metadata":{"finalizers":["example.com/hunter2-2"]}}`)
	expectHidden("copier")
	s.write("rotator", secret, `{"stringData":{"password":"hunter2-3"}}`)
	s.write("on-call", root, `{"metadata":{"annotations":{"x.envshard.dev/paused":"hunter2-3 has leaked"}}}`)
	expectHidden("has leaked")
}

func TestWatchJSONKeepsItsShape(t *testing.T) {
	s, _ := newProduction(t, "ci")
	w := startWatch(t, s.command("watch token/ci --children none -o json"))
	w.await(`"type": "Owner"`)
	history := len(w.awaitEntries(0))
	s.write("editor", s.token("ci"), `{"metadata":{"labels":{"initial":"x"}}}`)
	s.write("gitops", s.token("ci"), `{"metadata":{"labels":{"initial":"c"}}}`)
	s.write("remover", s.token("ci"), `{"metadata":{"labels":{"initial":null}}}`)
	w.awaitEntries(history + 3)
	s.event(s.get("ci"), "Refused", "no")
	var document strings.Builder
	for _, entry := range w.awaitEntries(history + 4)[history-2:] {
		fmt.Fprintf(&document, "%s\n", regexp.MustCompile(`"(time|state)": "[^"]+"`).ReplaceAll(entry, []byte(`"$1": "..."`)))
	}
	s.expectShape("watch", document.String())
}

func TestWatchRefusesWhatItCannotWatch(t *testing.T) {
	s := newSite(t)
	s.create("ci")
	s.refuse("watch", "name an object")
	s.refuse("watch token/a token/b", "name one object")
	s.refuse("watch token/typo", `"typo" not found in the namespace`)
	s.refuse("watch token/ci --children secrts", `--children: the server has no type "secrts"`)
	s.refuse("watch token/ci --children nodes", "nodes are in no namespace")
}
