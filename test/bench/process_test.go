package bench

import (
	"encoding/json"
	"net/http"
	"syscall"

	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/internal/harness"
)

func (p *process) ask(path string) (stats replica.Stats) {
	p.t.Helper()
	response, err := http.Get("http://" + p.config.Control + path)
	harness.Must(p.t, err)
	defer response.Body.Close()
	harness.Must(p.t, json.NewDecoder(response.Body).Decode(&stats))
	return stats
}

func (p *process) stats() replica.Stats { return p.ask("/") }

// heap returns the live heap, in MiB.
func (p *process) heap() float64 { return float64(p.ask("/heap").Heap) / (1 << 20) }

// terminate sends SIGTERM, and does not wait.
func (p *process) terminate() { p.Send(syscall.SIGTERM) }

// awaitRenewal returns just after the process has renewed its Lease, which is
// the worst moment for it to go.
func (p *process) awaitRenewal() {
	before := p.stats().LeaseWrites
	await(p.t, "a renewal", func() bool { return p.stats().LeaseWrites > before })
}

// total adds up the replicas' counters.
func (f *fleet) total() (sum replica.Stats) {
	for _, p := range f.replicas {
		s := p.stats()
		sum.At, sum.CPU = s.At, sum.CPU+s.CPU
		sum.Reconciles, sum.Objects, sum.Spans = sum.Reconciles+s.Reconciles, sum.Objects+s.Objects, sum.Spans+s.Spans
		sum.Reads, sum.Writes, sum.LeaseWrites = sum.Reads+s.Reads, sum.Writes+s.Writes, sum.LeaseWrites+s.LeaseWrites
	}
	return sum
}
