package bench

import (
	"flag"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/bench/internal/report"
	"envshard.dev/envshard/test/internal/harness"
)

var churnFor = flag.Duration("churn", 0, "for how long the row about churn runs (default: not at all)")

// churn makes and deletes objects, each under a new name, while a second replica keeps being
// replaced. Anything that the first keeps for an object or a peer that is gone shows in its heap.
func (b *bench) churn(t *testing.T) {
	if *churnFor == 0 {
		t.Skip("it needs BENCHFLAGS=-churn=1h")
	}
	const periods, alive, interval = 12, 100, 100 * time.Millisecond
	f := b.fleet(t, 0, replica.Config{Engine: replica.Envshard, StampOnce: true})
	defer f.stop()
	named := func(number int) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.config.Namespace, Name: fmt.Sprint("churn-", number)}}
	}
	var heaps report.Sample
	made, pace := 0, time.Tick(interval)
	for range periods {
		f.grow(2)
		for end := time.Now().Add(*churnFor / periods); time.Now().Before(end); made++ {
			<-pace
			harness.Must(t, b.cluster.Client.Create(t.Context(), withPayload(named(made))))
			if made >= alive {
				harness.Must(t, b.cluster.Client.Delete(t.Context(), named(made-alive)))
			}
		}
		f.replicas[1].Terminate()
		f.replicas = f.replicas[:1]
		f.settle()
		heaps.Add(f.largestHeap())
		fmt.Fprintf(t.Output(), "%d objects so far, and a live heap of %.2f MiB\n", made, heaps[len(heaps)-1])
	}
	measure := fmt.Sprintf("live heap in %s of churn, %d objects: its last third against its second", *churnFor, made)
	b.report.Add(measure, "MiB", heaps[periods/3:periods*2/3], heaps[periods*2/3:], report.AtMostTimes(1.05))
}
