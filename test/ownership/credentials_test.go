package ownership

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/test/internal/harness"
)

// A plugin is a kubeconfig's credential plugin. Its certificate has always just
// expired, so every request runs it.
type plugin struct{ path string }

func newPlugin(t *testing.T, user *rest.Config) (plugin, *rest.Config) {
	const apiVersion = "client.authentication.k8s.io/v1"
	p := plugin{filepath.Join(t.TempDir(), "log-me-in")}
	credential, _ := json.Marshal(map[string]any{"apiVersion": apiVersion, "kind": "ExecCredential", "status": map[string]string{
		"clientCertificateData": string(user.CertData), "clientKeyData": string(user.KeyData), "expirationTimestamp": "2000-01-01T00:00:00Z",
	}})
	harness.Must(t, errors.Join(
		os.WriteFile(p.path+".json", credential, 0o600),
		os.WriteFile(p.path, []byte(`if [ -e "$0.broken" ]; then echo >> "$0.broken"; exit 1; fi; cat "$0.json"`), 0o600),
	))
	restConfig := rest.AnonymousClientConfig(user)
	restConfig.ExecProvider = &clientcmdapi.ExecConfig{
		APIVersion: apiVersion, Command: "sh", Args: []string{p.path}, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
	}
	return p, restConfig
}

func (p plugin) failures() int {
	lines, _ := os.ReadFile(p.path + ".broken")
	return bytes.Count(lines, []byte("\n"))
}

func TestAFailingCredentialPluginIsRunSeldomAndNamedOnce(t *testing.T) {
	o := newOperator(t)
	plugin, restConfig := newPlugin(t, cluster.AsAdmin(t, o.name+"-prod"))
	var messages atomic.Int32
	options := controller.Options{Operator: o.name, LeaseNamespace: o.name, Environment: "prod"}
	mgr, err := options.NewManager(restConfig, manager.Options{
		Scheme: cluster.Scheme, Metrics: metricsserver.Options{BindAddress: "0"},
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{o.namespace: {}}},
		Controller: config.Controller{SkipNameValidation: new(true)},
		Logger: funcr.New(func(_, line string) {
			if o.logged(line); strings.Contains(line, `"plugin"="sh"`) && strings.Contains(line, `"error"=`) {
				messages.Add(1)
			}
		}, funcr.Options{}),
	})
	harness.Must(t, err)
	in := &instance{operator: o, id: "prod", client: mgr.GetClient()}
	harness.Must(t, controller.Complete(mgr, builder.ControllerManagedBy(mgr).For(o.example), o.example, controller.Lifecycle(plain{in})))

	harness.Must(t, os.WriteFile(plugin.path+".broken", nil, 0o600))
	running := harness.RunManager(t, mgr.Start)
	defer func() { harness.Must(t, running.Stop()) }()
	// Each of the instance's first requests may run it before one has failed.
	harness.Consistently(t, "few runs of the plugin", 6*time.Second, func() error {
		return harness.Expect(plugin.failures() <= 8, "it has failed %d times", plugin.failures())
	})

	harness.Must(t, os.Remove(plugin.path+".broken"))
	o.await(reconciled, "prod", o.create("w", ""))
	if messages.Load() != 1 {
		t.Errorf("%d errors name the plugin, want 1", messages.Load())
	}
}
