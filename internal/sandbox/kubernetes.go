package sandbox

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"strings"

	"k8s.io/client-go/rest"

	"envshard.dev/envshard/internal/sandbox/tool"
)

func (c *Cluster) startAPIServer(ctx context.Context) error {
	binary, err := tool.Find(ctx, "kube-apiserver", c.options.Progress)
	if err != nil {
		return err
	}
	address, err := FreeAddress()
	if err != nil {
		return err
	}
	c.host = "https://" + address
	c.audit.path = c.Path("audit.log")
	if err := os.WriteFile(c.Path("audit-policy.yaml"), []byte(auditPolicy(c.options)), 0o600); err != nil {
		return err
	}
	client, err := rest.HTTPClientFor(c.Config())
	if err != nil {
		return err
	}
	c.APIServer = &Server{
		binary: binary,
		log:    c.Path("kube-apiserver.log"),
		// The default namespace is created in the background, and /readyz does not wait for it.
		ready: answers(client, c.host+"/readyz", c.host+"/api/v1/namespaces/default"),
		args: append(c.servingFlags(address), append([]string{
			"--etcd-servers=" + c.etcdURL,
			"--advertise-address=127.0.0.1",
			"--endpoint-reconciler-type=none", // An Endpoints object may not name a loopback address.
			"--service-cluster-ip-range=10.0.0.0/16",
			"--authorization-mode=RBAC",
			"--client-ca-file=" + c.Path(authorityFile),
			"--service-account-issuer=" + c.host,
			"--service-account-key-file=" + c.Path(signingKeyFile),
			"--service-account-signing-key-file=" + c.Path(signingKeyFile),
			"--disable-admission-plugins=ServiceAccount", // Nobody creates the default accounts that it wants.
			"--audit-policy-file=" + c.Path("audit-policy.yaml"),
			"--audit-log-path=" + c.audit.path,
			"--audit-log-maxsize=1000000", // In megabytes: never rotate.
		}, c.options.APIServerFlags...)...),
	}
	return c.APIServer.Start(ctx)
}

// StartControllerManager starts kube-controller-manager with the controllers
// named, by default the garbage collector and the namespace controller. Its
// user in the audit log is "kube-controller-manager". The garbage collector
// looks for new kinds every 30 s, so install CRDs first.
func (c *Cluster) StartControllerManager(ctx context.Context, controllers ...string) (*Server, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.controllerManager != nil {
		return nil, errors.New("kube-controller-manager has already been started")
	}
	binary, err := tool.Find(ctx, "kube-controller-manager", c.options.Progress)
	if err != nil {
		return nil, err
	}
	config, err := c.User("kube-controller-manager", AdminGroup)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := c.Kubeconfig(config)
	if err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	c.controllerManager = &Server{
		binary: binary,
		log:    c.Path("kube-controller-manager.log"),
		ready:  answers(client, "https://"+address+"/healthz"),
		args: append(c.servingFlags(address),
			"--kubeconfig="+kubeconfig,
			"--controllers="+cmp.Or(strings.Join(controllers, ","), "garbage-collector-controller,namespace-controller"),
			"--leader-elect=false",
			"--kube-api-qps=200", "--kube-api-burst=400",
		),
	}
	return c.controllerManager, c.controllerManager.Start(ctx)
}

func (c *Cluster) servingFlags(address string) []string {
	host, port, _ := net.SplitHostPort(address) // FreeAddress joined them.
	return []string{
		"--bind-address=" + host,
		"--secure-port=" + port,
		"--tls-cert-file=" + c.Path(servingCertFile),
		"--tls-private-key-file=" + c.Path(servingKeyFile),
	}
}
