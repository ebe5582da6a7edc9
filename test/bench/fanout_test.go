package bench

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/bench/internal/report"
	"envshard.dev/envshard/test/internal/harness"
)

// fanOut measures the costs that grow with the number of instances, in a small
// fleet and in a crowd. It has no targets: it is there to extrapolate from.
func (b *bench) fanOut(t *testing.T) {
	if b.crowd == 0 {
		t.Skip("it is not part of this size")
	}
	if runtime.GOOS != "linux" {
		t.Skip("the API server's CPU time is read from /proc")
	}
	for _, cache := range []string{"Full", "Partitioned"} {
		f := b.fleet(t, b.objects, replica.Config{Engine: replica.Envshard})
		f.config.Partitioned = cache == "Partitioned" // Whatever -cache says.
		for _, count := range []int{2, b.crowd} {
			f.grow(count)
			var idle, change costs
			b.eachRound(t, func() {
				var changes float64
				resting := f.cores(func() { time.Sleep(renewalPeriod) })
				busy := f.cores(func() { changes = float64(len(f.changing(func() { time.Sleep(renewalPeriod) }))) })
				idle.add(resting, 1000)
				change.add(usage{busy.replicas - resting.replicas, busy.server - resting.server}, milliseconds(renewalPeriod)/changes)
			})
			if cache == "Full" {
				b.addCosts(fmt.Sprintf("%d idle replicas", count), "millicores", idle)
				f.addLeaseSizes()
			}
			b.addCosts(fmt.Sprintf("one change, %d replicas, %s", count, cache), "ms", change)
		}
		f.stop()
	}
}

// renewalPeriod is a window in which every instance renews once.
const renewalPeriod = 2500 * time.Millisecond

// A usage is the cores that all replicas together and the API server keep busy.
type usage struct{ replicas, server float64 }

type costs struct{ replicas, server report.Sample }

func (c *costs) add(u usage, scale float64) {
	c.replicas.Add(u.replicas * scale)
	c.server.Add(u.server * scale)
}

func (b *bench) addCosts(of, unit string, c costs) {
	b.report.Add("CPU for "+of+": the replicas together", unit, nil, c.replicas, nil)
	b.report.Add("the same: the API server", unit, nil, c.server, nil)
}

func (f *fleet) cores(during func()) usage {
	server, before := f.serverCPU(f.t), f.total()
	during()
	after := f.total()
	seconds := after.At.Sub(before.At).Seconds()
	return usage{(after.CPU - before.CPU).Seconds() / seconds, (f.serverCPU(f.t) - server) / seconds}
}

// serverCPU returns the seconds of CPU time that the API server has used.
func (b *bench) serverCPU(t *testing.T) float64 {
	server, err := procfs.NewProc(b.cluster.APIServer.Pid())
	harness.Must(t, err)
	stat, err := server.Stat()
	harness.Must(t, err)
	return stat.CPUTime()
}

// addLeaseSizes gives sizes as protobuf, which is how a watch sends them.
func (f *fleet) addLeaseSizes() {
	var leases coordinationv1.LeaseList
	harness.Must(f.t, f.cluster.Client.List(f.t.Context(), &leases, client.InNamespace(f.config.Namespace)))
	var environment, instance float64
	for _, l := range leases.Items {
		if l.Name == replica.Operator+".prod" {
			environment = float64(l.Size())
		} else if strings.HasPrefix(l.Name, replica.Operator+".prod.") {
			instance = max(instance, float64(l.Size()))
		}
	}
	f.report.Add(fmt.Sprintf("the environment's Lease with %d replicas", len(f.replicas)), "bytes", nil, report.Sample{environment}, nil)
	if len(f.replicas) == f.crowd {
		f.report.Add("an instance's Lease", "bytes", nil, report.Sample{instance}, nil)
	}
}
