package faults

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/proxy"
)

func TestProbesFollowTheLease(t *testing.T) {
	f := quick(t, shortLease)
	defer f.judge()
	f.create(3, "", busy())
	probes := newProbes(t)
	r := f.join("prod", probes.flag())
	f.await("readiness", probes.ready)
	heal := r.Inject(proxy.Fault{Traffic: proxy.Everything, Cut: true})
	f.await("readiness to fail", probes.healthyButNotReady)
	heal()
	f.await("readiness", probes.ready)
	f.settle()
}

// probes is the address at which one process serves its probes.
type probes string

func newProbes(t *testing.T) probes { return probes(harness.FreeAddress(t)) }

func (p probes) flag() string { return "--health-probe-bind-address=" + string(p) }

func (p probes) ready() error { return p.expect("/readyz", http.StatusOK) }

func (p probes) healthyButNotReady() error {
	return errors.Join(p.expect("/healthz", http.StatusOK), p.expect("/readyz", http.StatusInternalServerError))
}

func (p probes) expect(path string, status int) error {
	response, err := (&http.Client{Timeout: harness.Patience}).Get("http://" + string(p) + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != status {
		return fmt.Errorf("%s answers %s: %s", path, response.Status, body)
	}
	return nil
}
