// Package sandbox runs a private etcd and kube-apiserver on loopback ports, for
// the demo and for tests. It never reads or changes the user's kubeconfig.
//
// It is not a cluster: no pod runs, and until StartControllerManager is called
// nothing collects garbage or finishes the deletion of a namespace. etcd takes
// requests from any local user, so keep real secrets out of it.
package sandbox

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"sync"

	"envshard.dev/envshard/internal/sandbox/process"
)

// Options configures a Cluster. The zero value works.
type Options struct {
	// Progress is told when a program has to be installed. Default: nobody.
	Progress io.Writer
	// EtcdBinary is the path of another etcd to run.
	EtcdBinary string
	// APIServerFlags come after the sandbox's own, and so override them.
	APIServerFlags []string
	// AuditReads adds get, list and watch requests to the audit log.
	AuditReads bool
	// AuditResponses adds the server's reply to each write in the audit log.
	AuditResponses bool
	// AuditPolicy is a Policy in YAML, to use in place of the two options above.
	AuditPolicy string
}

// Cluster is a running control plane. Its methods are safe for concurrent use.
type Cluster struct {
	// Etcd and APIServer can be paused, stopped and started again.
	Etcd, APIServer *Server

	options   Options
	dir       string
	removeDir func()
	authority *authority
	admin     keyPair
	host      string
	etcdURL   string
	audit     auditLog

	mu                sync.Mutex
	controllerManager *Server
}

// Start returns a Cluster that is ready for requests. The context limits the
// start alone: the Cluster runs until Stop is called or this process ends.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	if options.Progress == nil {
		options.Progress = io.Discard
	}
	dir, remove, err := process.TempDir("envshard-sandbox-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{options: options, dir: dir, removeDir: remove}
	for _, step := range []func(context.Context) error{c.createCredentials, c.startEtcd, c.startAPIServer} {
		if err := step(ctx); err != nil {
			c.Stop()
			return nil, fmt.Errorf("cannot start the sandbox: %w", err)
		}
	}
	return c, nil
}

// Stop kills the Cluster's processes and removes its files.
func (c *Cluster) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, server := range []*Server{c.controllerManager, c.APIServer, c.Etcd} {
		if server != nil {
			server.Stop()
		}
	}
	c.removeDir()
}

// Path returns the path of a file in the Cluster's private directory, which
// has each server's log (NAME.log) and audit.log, and goes with the Cluster.
func (c *Cluster) Path(name string) string { return filepath.Join(c.dir, name) }
