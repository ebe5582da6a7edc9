// Package pods runs programs in real pods, under a real kubelet. "make
// test-pods" runs its tests. A test in another package can use it too:
//
//	go test -exec "$PWD/hack/node.sh run $PWD/out/node" -C test ./other -node
//
// That runs the test inside the private node, where it can reach each pod's IP
// address, and where pods reach the test at their status.hostIP.
package pods

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

var (
	onNode     = flag.Bool("node", false, `run pods on the private node, from inside it ("hack/node.sh run")`)
	kubeconfig = flag.String("cluster", "", "run pods on the cluster of this kubeconfig file")
	repository = flag.String("push", "", "with -cluster: push images to this repository, from which the cluster pulls them")
)

// Cluster is a cluster that has a kubelet.
type Cluster struct {
	// Config and Client are the administrator's. Client has no cache.
	Config *rest.Config
	Client client.WithWatch

	clientset  kubernetes.Interface
	kubeconfig string
	// node is the private node's folder, or "" on any other cluster.
	node string
}

// Connect returns the cluster that the flags name, and skips the test if they
// name none. It never looks at KUBECONFIG or ~/.kube/config.
func Connect(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{kubeconfig: *kubeconfig}
	switch {
	case *onNode && *kubeconfig != "":
		t.Fatal("give -node or -cluster, not both")
	case *onNode:
		c.node = os.Getenv("PRIVATE_NODE")
		harness.Must(t, checkInside(c.node))
		c.kubeconfig = filepath.Join(c.node, "kubeconfig")
	case *kubeconfig == "":
		t.Skip(`needs a kubelet: run "make test-pods"`)
	case *repository == "":
		t.Fatal("-cluster needs -push, a repository from which that cluster can pull")
	}

	log.SetLogger(logr.Discard())
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: c.kubeconfig}).Load()
	harness.Must(t, err)
	c.Config, err = clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	harness.Must(t, err)
	c.Config.QPS = -1
	scheme := runtime.NewScheme()
	harness.Must(t, clientgoscheme.AddToScheme(scheme))
	harness.Must(t, v1alpha1.AddToScheme(scheme))
	c.Client, err = client.NewWithWatch(c.Config, client.Options{Scheme: scheme})
	harness.Must(t, err)
	c.clientset, err = kubernetes.NewForConfig(c.Config)
	harness.Must(t, err)
	return c
}

// Command returns a command for helm or kubectl that acts on the cluster.
func (c *Cluster) Command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(harness.Tool(t, program), args...)
	// HELM_KUBEAPISERVER and its like would win over the kubeconfig.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "HELM_") || strings.HasPrefix(variable, "KUBERNETES_")
	})
	cmd.Env = append(cmd.Env, "KUBECONFIG="+c.kubeconfig)
	return cmd
}

// Image builds a main package of either module for the nodes' architectures, puts
// it where the nodes find it, and returns its REPOSITORY:TAG. It needs bin/tools/image.
func (c *Cluster) Image(t testing.TB, importPath string) string {
	t.Helper()
	var nodes corev1.NodeList
	harness.Must(t, c.Client.List(t.Context(), &nodes))
	var architectures []string
	for _, node := range nodes.Items {
		if arch := node.Status.NodeInfo.Architecture; !slices.Contains(architectures, arch) {
			architectures = append(architectures, arch)
		}
	}
	module := harness.Root(t)
	if strings.HasPrefix(importPath, "envshard.dev/envshard/test/") {
		module = harness.Root(t, "test")
	}
	build := func(flags ...string) {
		flags = append(flags, "-C", module, "-arch", strings.Join(architectures, ","), importPath)
		// A first build takes longer than harness.Output waits.
		if out, err := exec.CommandContext(t.Context(), harness.Root(t, "bin", "tools", "image"), flags...).CombinedOutput(); err != nil {
			t.Fatalf("cannot build an image of %s: %v\n%s", importPath, err, out)
		}
	}

	// A tag is never used twice, or a node could run what an earlier test left.
	tag := fmt.Sprintf("test-%s-%d", path.Base(importPath), time.Now().UnixMilli())
	if c.node == "" {
		image := *repository + ":" + tag
		build("-name", image, "-push")
		return image
	}
	image, archive := "localhost/envshard:"+tag, filepath.Join(t.TempDir(), "image.tar")
	build("-name", image, "-archive", archive)
	harness.Output(t, exec.Command(filepath.Join(c.node, "bin", "ctr"),
		"--address", "/run/containerd/containerd.sock", "--namespace", "k8s.io", "images", "import", archive))
	return image
}
