package bench

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/test/bench/internal/report"
	"envshard.dev/envshard/test/internal/harness"
)

// leaseTraffic measures what idle instances cost the API server. They run the Lease
// protocol alone, all in this process, and each has its own connections.
func (b *bench) leaseTraffic(t *testing.T) {
	if b.crowd == 0 || runtime.GOOS != "linux" {
		t.Skip("it is not part of this size, or there is no /proc with the API server's CPU time")
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	namespace := b.cluster.Namespace(t)
	var members []*member.Member
	for _, count := range []int{2, b.crowd, b.crowd * 25 / 4} {
		for len(members) < count {
			client, err := leaseclient.New(b.cluster.Config(), namespace, "crowd", 2*renewalPeriod)
			harness.Must(t, err)
			m := member.New(member.Config{
				Operator: "crowd", Environment: "prod", LeaseNamespace: namespace, LeaseDuration: 4 * renewalPeriod,
				Profile: format.Profile{DefaultEnvironment: "prod"},
			})
			running.Go(func() { _ = m.Run(ctx, member.Shell{Client: client, Clock: lease.SystemClock(), Log: logr.Discard()}) })
			members = append(members, m)
			await(t, "an instance to get partitions", func() bool { return m.View().Partitions().Len() > 0 })
		}
		time.Sleep(2 * renewalPeriod) // The last to join are quiet after two renewals.

		var events, cores report.Sample
		b.eachRound(t, func() {
			sent, renewed := b.leaseCounts(t)
			cores.Add(b.serverCores(t))
			sentSince, renewedSince := b.leaseCounts(t)
			events.Add((sentSince - sent) / (renewedSince - renewed))
		})
		largest := 0
		for _, m := range members {
			largest = max(largest, m.View().Partitions().Len())
		}
		b.report.Add(fmt.Sprintf("watch events for one renewal, %d idle instances", count), "events", nil, events, report.AtMost(5))
		b.report.Add("the same: the API server's CPU", "cores", nil, cores, report.AtMost(0.15))
		b.report.Add("the same: the largest share of partitions over the mean", "times", nil, report.Sample{float64(largest*count) / 256}, report.AtMost(1.15))
	}
	stop()
	running.Wait()
	b.report.Add(fmt.Sprintf("the API server's CPU for %d Leases that are renewed as often, and that nobody watches", len(members)), "cores", nil, b.bareRenewals(t, len(members)), nil)
}

// bareRenewals measures the least that any protocol costs in which each instance renews a Lease.
func (b *bench) bareRenewals(t *testing.T, count int) (cores report.Sample) {
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	namespace := b.cluster.Namespace(t)
	for i := range count {
		l := &coordinationv1.Lease{ObjectMeta: object(namespace, i).ObjectMeta}
		b.cluster.Create(t, l)
		running.Go(func() {
			wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
				l.Spec.RenewTime = new(metav1.NowMicro())
				if err := b.cluster.Client.Update(ctx, l); ctx.Err() == nil && err != nil {
					t.Error(err)
				}
			}, renewalPeriod)
		})
		time.Sleep(renewalPeriod / time.Duration(count))
	}
	b.eachRound(t, func() { cores.Add(b.serverCores(t)) })
	return cores
}

// serverCores returns how busy the API server is, over four renewals.
func (b *bench) serverCores(t *testing.T) float64 {
	cpu, began := b.serverCPU(t), time.Now()
	time.Sleep(4 * renewalPeriod)
	return (b.serverCPU(t) - cpu) / time.Since(began).Seconds()
}

// leaseCounts returns how many events of Leases the API server has sent, and how many updates
// of them it has had. That includes its own, of which there is one in ten seconds.
func (b *bench) leaseCounts(t *testing.T) (events, updates float64) {
	text, err := kubernetes.NewForConfigOrDie(b.cluster.Config()).RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	harness.Must(t, err)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	harness.Must(t, err)
	sum := func(name, verb string) (total float64) {
		for _, metric := range families[name].GetMetric() {
			labels := map[string]string{}
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			if labels["resource"] == "leases" && labels["verb"] == verb {
				total += metric.GetCounter().GetValue()
			}
		}
		return total
	}
	return sum("apiserver_watch_events_total", ""), sum("apiserver_request_total", "PUT")
}
