package sandbox_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"envshard.dev/envshard/internal/sandbox"
)

const widgets = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Widget, plural: widgets}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The subtests share a cluster and run in order, since the last ones disturb it.
func TestCluster(t *testing.T) {
	ctx := t.Context()
	cluster, err := sandbox.Start(ctx, sandbox.Options{Progress: os.Stderr})
	must(t, err)
	defer cluster.Stop()
	admin := corev1client.NewForConfigOrDie(cluster.Config())
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "kept"}}
	configMap, err = admin.ConfigMaps("default").Create(ctx, configMap, metav1.CreateOptions{})
	must(t, err)

	t.Run("a kind can be used as soon as its CRD is installed", func(t *testing.T) {
		must(t, cluster.InstallCRDs(ctx, fstest.MapFS{"crds/widgets.yaml": {Data: []byte(widgets)}}))
		must(t, cluster.Apply(ctx, []byte("---\n# Empty.\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}}")))
	})

	t.Run("a named user is under RBAC and in the audit log", func(t *testing.T) {
		config, err := cluster.User("developer")
		must(t, err)
		path, err := cluster.Kubeconfig(config)
		must(t, err)
		config, err = clientcmd.BuildConfigFromFlags("", path)
		must(t, err)
		err = corev1client.NewForConfigOrDie(config).ConfigMaps("default").Delete(ctx, "kept", metav1.DeleteOptions{})
		if !apierrors.IsForbidden(err) {
			t.Fatalf("got %v, want Forbidden", err)
		}
		requests, err := cluster.Audit(sandbox.Filter{User: "developer"})
		must(t, err)
		if len(requests) != 1 || !strings.HasSuffix(requests[0].String(), "developer: delete configmaps default/kept -> 403") {
			t.Errorf("got %v, want the one refused delete", requests)
		}
	})

	t.Run("a ServiceAccount's token works and stays out of the audit log", func(t *testing.T) {
		must(t, cluster.Apply(ctx, []byte("{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot, namespace: default}}")))
		config, err := cluster.ServiceAccount(ctx, "default", "robot")
		must(t, err)
		_, err = corev1client.NewForConfigOrDie(config).Secrets("default").List(ctx, metav1.ListOptions{})
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "system:serviceaccount:default:robot") {
			t.Errorf("got %v, want Forbidden for the account", err)
		}
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "token"}, StringData: map[string]string{"token": config.BearerToken}}
		_, err = admin.Secrets("default").Create(ctx, secret, metav1.CreateOptions{})
		must(t, err)
		requests, err := cluster.Audit(sandbox.Filter{Resource: "secrets"})
		must(t, err)
		if len(requests) != 1 || requests[0].Body != nil {
			t.Errorf("got %d requests, want one with no body", len(requests))
		}
	})

	t.Run("a paused API server does not answer", func(t *testing.T) {
		must(t, cluster.APIServer.Pause())
		// The signal takes a moment to stop every thread.
		for err := error(nil); !errors.Is(err, context.DeadlineExceeded); {
			brief, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
			_, err = admin.ConfigMaps("default").Get(brief, "kept", metav1.GetOptions{})
			cancel()
		}
		must(t, cluster.APIServer.Resume())
		_, err := admin.ConfigMaps("default").Get(ctx, "kept", metav1.GetOptions{})
		must(t, err)
	})

	t.Run("objects outlive a restart and history does not outlive compaction", func(t *testing.T) {
		must(t, cluster.Compact(ctx))
		cluster.APIServer.Stop()
		must(t, cluster.Etcd.Restart(ctx))
		must(t, cluster.APIServer.Start(ctx))
		_, err := admin.ConfigMaps("default").Get(ctx, "kept", metav1.GetOptions{})
		must(t, err)
		_, err = admin.ConfigMaps("default").List(ctx, metav1.ListOptions{
			ResourceVersion: configMap.ResourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchExact,
		})
		if !apierrors.IsResourceExpired(err) {
			t.Errorf("got %v, want Expired", err)
		}
	})

	t.Run("the controller manager collects garbage", func(t *testing.T) {
		_, err := cluster.StartControllerManager(ctx)
		must(t, err)
		orphan := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Name:            "orphan",
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "gone", UID: "gone"}},
		}}
		_, err = admin.ConfigMaps("default").Create(ctx, orphan, metav1.CreateOptions{})
		patient, cancel := context.WithTimeout(ctx, 2*time.Minute)
		defer cancel()
		for ; err == nil; time.Sleep(100 * time.Millisecond) {
			_, err = admin.ConfigMaps("default").Get(patient, "orphan", metav1.GetOptions{})
		}
		if !apierrors.IsNotFound(err) {
			t.Errorf("got %v, want NotFound", err)
		}
	})

	t.Run("Stop removes the files", func(t *testing.T) {
		cluster.Stop()
		if _, err := os.Stat(cluster.Path("")); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("got %v, want no directory", err)
		}
	})
}
