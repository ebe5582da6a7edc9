package bench

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/bench/internal/report"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/pods"
)

// A podBench is a run inside the private node.
type podBench struct {
	*bench
	node  *pods.Cluster
	image string
}

func TestInPods(t *testing.T) {
	b := &podBench{bench: newBench(t), node: pods.Connect(t)}
	rows := choose(t, []row{{"kill", b.kill}, {"frozen", b.frozen}, {"poison", b.poison}})
	b.cluster, b.image = &harness.Cluster{Client: b.node.Client}, b.node.Image(t, "envshard.dev/envshard/test/bench/internal/inpod")
	b.run(t, rows)
}

// kill has a new Deployment for each round, because the kubelet delays a second restart.
func (b *podBench) kill(t *testing.T) {
	firsts, leads := samples{}, samples{}
	var reported, firstAfter, lastAfter report.Sample
	b.eachRound(t, func() {
		for _, engine := range bothEngines() {
			t.Run(string(engine), func(t *testing.T) {
				f := b.deploy(t, replica.Config{Engine: engine, Announce: true, Leads: true})
				victim, leaseName := f.leader()
				ended := f.watchForEnd(victim)
				f.awaitRenewal(leaseName)
				at := time.Now()
				b.node.Process(t, victim).Send(t, syscall.SIGKILL)
				first, last := f.awaitTakeover(victim.Name, at)
				leads.add(engine, f.waitFor(replica.Leading, at, func(announcement) bool { return true }).Seconds())
				if firsts.add(engine, first); engine == replica.Envshard {
					status := (<-ended).Sub(at).Seconds()
					reported, firstAfter, lastAfter = append(reported, status), append(firstAfter, first-status), append(lastAfter, last-status)
				}
			})
		}
	})
	b.compare("kill -9 in a pod until a peer reconciles", "s", firsts, report.AtMostTimes(0.1))
	b.report.Add("of that, until the Pod's status says so", "s", nil, reported, nil)
	b.report.Add("and from then on", "s", nil, firstAfter, report.AtMost(0.3))
	b.report.Add("from then on until peers have reconciled all it had", "s", nil, lastAfter, nil)
	b.compare("kill -9 of the leader until a peer starts the leader's work", "s", leads, report.AtMost(2))
}

// watchForEnd gives the time at which a Pod's status first shows that its container has ended.
func (f podFleet) watchForEnd(pod corev1.Pod) <-chan time.Time {
	from := &client.ListOptions{Namespace: pod.Namespace, Raw: &metav1.ListOptions{ResourceVersion: pod.ResourceVersion}}
	watch, err := f.cluster.Client.Watch(f.t.Context(), &corev1.PodList{}, from, client.MatchingFields{"metadata.name": pod.Name})
	harness.Must(f.t, err)
	ended := make(chan time.Time, 1)
	go func() {
		defer watch.Stop()
		defer close(ended)
		for event := range watch.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok && deaths(*pod) > 0 {
				ended <- time.Now()
				return
			} else if !ok {
				f.t.Errorf("the watch of Pods failed: %v", event.Object)
			}
		}
		f.t.Error("the watch of Pods ended before the container did")
	}()
	return ended
}

func deaths(pods ...corev1.Pod) (n int32) {
	for _, pod := range pods {
		for _, status := range pod.Status.ContainerStatuses {
			// A container that has ended counts as restarted only once it runs again.
			if n += status.RestartCount; status.State.Terminated != nil || (status.State.Waiting != nil && status.LastTerminationState.Terminated != nil) {
				n++
			}
		}
	}
	return n
}

// frozen looks like a death in every way but one. To take over early would be a fault, not a miss.
func (b *podBench) frozen(t *testing.T) {
	const leaseSeconds = 10
	f := b.deploy(t, replica.Config{Engine: replica.Envshard, Announce: true})
	victim, leaseName := f.leader()
	process, kubelet := b.node.Process(t, victim), b.node.Kubelet(t)
	kubelet.Send(t, syscall.SIGSTOP)
	renewed := f.awaitRenewal(leaseName)
	process.Send(t, syscall.SIGSTOP)
	harness.Must(t, f.cluster.Client.Delete(t.Context(), &victim, client.GracePeriodSeconds(0)))
	first, _ := f.awaitTakeover(victim.Name, renewed)
	b.report.Add("Pod force-deleted, kubelet stopped, process frozen: its last renewal until a peer reconciles", "s", nil, report.Sample{first}, &report.Target{Bound: leaseSeconds, AtLeast: true})
	if first < leaseSeconds {
		t.Errorf("a peer took over after %.1f s", first)
	}
}

// poison has the healthy objects keep six workers busy, so that they are in the crash notes too.
func (b *podBench) poison(t *testing.T) {
	f := b.deploy(t, replica.Config{Engine: replica.Envshard, Zipf: 6, Loaded: true})
	bad := object(f.config.Namespace, f.count/2)
	poison := func(value string) {
		harness.Must(t, f.cluster.Client.Patch(t.Context(), bad, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{%q:%q}}`, replica.Poison, value))))
	}
	began := time.Now()
	poison("yes")
	defer poison("")
	harness.Eventually(t, "a quarantine", func() error {
		harness.Must(t, f.cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(bad), bad))
		return harness.Expect(bad.Annotations[replica.Operator+".envshard.dev/paused"] != "", "there have been %d deaths", deaths(f.deployment.Pods(t)...))
	})
	b.report.Add("one object that kills its process, until it is quarantined", "s", nil, report.Sample{time.Since(began).Seconds()}, nil)
	time.Sleep(time.Until(began.Add(2 * time.Minute)))
	healthy := slices.DeleteFunc(f.paused(), func(name string) bool { return name == bad.Name })
	b.report.Add("deaths in two minutes", "deaths", nil, report.Sample{float64(deaths(f.deployment.AwaitReady(t)...))}, report.AtMost(3))
	b.report.Add("healthy objects that are quarantined", "objects", nil, report.Sample{float64(len(healthy))}, report.AtMost(0))
}
