package cli

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/proxy"
)

// watchAcrossAnOutage watches the ConfigMap "root", and cuts that watch off for as long as meanwhile runs.
func watchAcrossAnOutage(t *testing.T, c *harness.Cluster, meanwhile func(write func(manager, data string))) timeline {
	root := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace(t), Name: "root"}, Data: map[string]string{"old": "1"}}
	c.Create(t, root)
	link, err := proxy.Start(c.Config(), "watch")
	harness.Must(t, err)
	t.Cleanup(link.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	harness.Must(t, link.WriteKubeconfig(kubeconfig))
	w := startWatch(t, c.Command(t, c.Config(), cluster.Build(t, harness.Envshard),
		"watch", "cm/root", "--children=secrets", "-n", root.Namespace, "--kubeconfig", kubeconfig, "--request-timeout", scale(time.Minute, 15*time.Second).String()))

	heal := link.Inject(proxy.Fault{Traffic: proxy.Everything, Cut: true})
	link.Disconnect()
	if *fullSize { // It takes the whole timeout.
		w.AwaitLog("Trying again")
		defer w.AwaitLog("Watching again")
	}
	meanwhile(func(manager, data string) {
		harness.Must(t, c.Client.Patch(t.Context(), root, client.RawPatch(types.MergePatchType, []byte(`{"data":`+data+`}`)), client.FieldOwner(manager)))
	})
	heal()
	return w
}

func TestWatchLosesNoWriteInAnOutage(t *testing.T) {
	t.Parallel()
	w := watchAcrossAnOutage(t, &cluster, func(write func(manager, data string)) {
		write("first", `{"a":"1"}`)
		write("second", `{"a":"2"}`)
	})
	w.await("first set data.a$", "second set data.a$")
}

func TestWatchAdmitsAGapAfterCompaction(t *testing.T) {
	if !*fullSize {
		t.Skip("needs an API server of its own: use -full-size")
	}
	t.Parallel()
	c := harness.Start(t, harness.Options{Sandbox: sandbox.Options{APIServerFlags: []string{"--watch-cache=false"}}})
	w := watchAcrossAnOutage(t, c, func(write func(manager, data string)) {
		write("first", `{"a":"1","b":"1"}`)
		write("second", `{"b":"2","old":null}`)
		harness.Must(t, c.Compact(t.Context()))
	})
	const gap = " (while the watch was down)$"
	w.await("first (inferred) set data.a"+gap, "second (inferred) set data.b"+gap, "(unknown) removed data.old"+gap)
}

func TestWatchShowsWhatAUserMaySeeAndNamesTheRest(t *testing.T) {
	s := newSite(t)
	root, reader := &corev1.ConfigMap{}, s.name+"-reader"
	s.make("author", "root", root, nil)
	harness.Must(t, cluster.Apply(t.Context(), fmt.Appendf(nil, `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader, namespace: %[1]s}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader, namespace: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
subjects: [{kind: User, name: %[2]s}]
`, s.name, reader)))
	harness.Eventually(t, "the binding to count", func() error {
		return harness.Expect(s.may(reader, authorizationv1.ResourceAttributes{Namespace: s.name, Verb: "watch", Resource: "configmaps"}), "it does not")
	})
	s.user = cluster.As(t, reader)

	w := startWatch(t, s.command("watch cm/root"))
	s.make("operator", "child", &corev1.ConfigMap{}, root)
	w.await("configmap/child operator created it")
	w.AwaitLog("cannot watch events, so their changes are not shown")
	expectText(t, w.Logs(), "Its owner and route are not shown", "you may not list these, so none is shown: endpoints, ", "you may not list Secrets, so")
	expectEqual(t, "warnings", strings.Count(w.Logs(), "Warning:"), 3)
}
