package adoption

import (
	"context"
	"io"
	"net/http"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/test/internal/harness"
)

// A process is a manager that runs with its probes and its leader election, which
// package shardtest turns off.
type process struct {
	probes string
	// wait returns what Start did, and stop ends it first.
	wait, stop func() error
}

// run starts an instance, and waits for nothing.
func (o *operator) run(id string, options manager.Options) process {
	o.t.Helper()
	shards := o.shards
	shards.Environment, options.HealthProbeBindAddress = environmentOf(id), harness.FreeAddress(o.t)
	mgr, err := shards.NewManager(o.config, options)
	harness.Must(o.t, err)
	harness.Must(o.t, o.setup(mgr, id))
	return launch(o.t, mgr, options.HealthProbeBindAddress)
}

func launch(t *testing.T, mgr manager.Manager, probes string) process {
	running := harness.RunManager(t, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 4*harness.Patience)
		defer cancel()
		return mgr.Start(ctx)
	})
	return process{probes: probes, wait: running.Wait, stop: running.Stop}
}

// probe returns a check that a GET of a path is answered with a status.
func probe(address, path string, want int) func() error {
	return func() error {
		response, err := http.Get("http://" + address + path)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return harness.Expect(response.StatusCode == want, "%s answers %s: %s", path, response.Status, body)
	}
}

func ready(address string) func() error { return probe(address, "/readyz", http.StatusOK) }
