package sandbox

import (
	"context"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
)

// EtcdURL returns where etcd takes requests.
func (c *Cluster) EtcdURL() string { return c.etcdURL }

// StartSecondAPIServer starts another API server for the same data, which it reaches at
// etcdURL. It returns the cluster as seen through that server. The caller must stop
// its APIServer, and nothing else of it.
func (c *Cluster) StartSecondAPIServer(ctx context.Context, etcdURL string) (*Cluster, error) {
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	second := &Cluster{options: c.options, dir: c.dir, authority: c.authority, admin: c.admin, host: "https://" + address, etcdURL: etcdURL}
	client, err := rest.HTTPClientFor(second.Config())
	if err != nil {
		return nil, err
	}
	// A later flag wins, but for one that takes a list.
	args := slices.DeleteFunc(slices.Clone(c.APIServer.args), func(arg string) bool { return strings.HasPrefix(arg, "--etcd-servers=") })
	second.APIServer = &Server{
		binary: c.APIServer.binary, log: c.Path("second-kube-apiserver.log"), ready: answers(client, second.host+"/readyz"),
		args: slices.Concat(args, c.servingFlags(address), []string{"--etcd-servers=" + etcdURL, "--audit-log-path=" + c.Path("second-audit.log")}),
	}
	if err := second.APIServer.Start(ctx); err != nil {
		second.APIServer.Stop()
		return nil, err
	}
	return second, nil
}
