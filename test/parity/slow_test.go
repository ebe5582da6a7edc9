package parity

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/proxy"
)

const leads = "leads"

// writes serves a version with two writes in a row, so an instance that is interrupted
// between any two requests serves nothing. It also has work for the leader alone.
var writes = habit("writes", func(o *operator) error {
	err := o.Add(manager.RunnableFunc(func(ctx context.Context) error {
		o.note(leads, "", "")
		<-ctx.Done()
		return nil
	}))
	if err != nil {
		return err
	}
	return o.complete(o.configMaps(), &corev1.ConfigMap{}, o.forConfigMaps(func(ctx context.Context, object *corev1.ConfigMap) (ctrl.Result, error) {
		if version := object.Data["version"]; object.Data["finished"] != version {
			for _, key := range []string{"begun", "finished"} {
				patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{%q:%q}}`, key, version))
				if err := o.GetClient().Patch(ctx, object.DeepCopy(), patch); err != nil {
					return ctrl.Result{}, err
				}
			}
		}
		return ctrl.Result{}, nil
	}))
})

// ownClusters limits how many control planes run beside the shared one.
var ownClusters = make(chan struct{}, 2)

// isolated is [slow] for a case that needs a cluster to itself.
func isolated(t *testing.T, habit string, test func(*fleet)) {
	skipUnlessAll(t)
	t.Parallel()
	for _, mode := range []string{envshard, leaderElection} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			ownClusters <- struct{}{}
			t.Cleanup(func() { <-ownClusters })
			test(newFleet(t, harness.Start(t, harness.Options{}), mode, habit))
		})
	}
}

// deploy starts replicas with the default timings, and with leader election left on, as the
// manual says to. The first one leads. It returns them, and 20 objects that they have served.
func (f *fleet) deploy(count int) (replicas []*process, objects []string) {
	f.Helper()
	f.lease, objects = 10*time.Second, f.create(20, nil)
	for range count {
		replicas = append(replicas, f.join("--leader-elect"))
		f.await(leads, replicas[0].name, "")
	}
	f.expectService(objects)
	return replicas, objects
}

func (f *fleet) expectService(objects []string) {
	f.Helper()
	f.change(objects...)
	f.awaitServed(objects...)
}

// stayUp fails the test if one of the processes ends within a period.
func (f *fleet) stayUp(period time.Duration, processes ...*process) {
	f.Helper()
	harness.Consistently(f, "no process to end", period, func() error {
		return harness.Expect(!slices.ContainsFunc(processes, func(p *process) bool { return !p.Running() }), "one has")
	})
}

func delay(d time.Duration) proxy.Fault { return proxy.Fault{Traffic: proxy.Everything, Delay: d} }

func watchLag(d time.Duration) proxy.Fault {
	return proxy.Fault{Traffic: proxy.Everything, WatchLag: d}
}

func TestWorkGoesOnWhileEveryWatchIsLate(t *testing.T) {
	slow(t, writes, func(f *fleet) {
		replicas, objects := f.deploy(2)
		for _, p := range replicas {
			p.Inject(watchLag(4 * time.Second))
		}
		f.stayUp(2*f.lease, replicas...)
		f.expectService(objects)
		replicas[0].Kill()
		f.expectService(objects)
		f.expectOneOwner()
	})
}

func TestWorkGoesOnBehindAnAPIServerWhoseCacheLags(t *testing.T) {
	isolated(t, writes, func(f *fleet) {
		var lag atomic.Int64
		etcd, err := url.Parse(f.cluster.EtcdURL())
		harness.Must(f, err)
		lagging := proxy.LagEtcd(etcd, func() time.Duration { return time.Duration(lag.Load()) })
		f.Cleanup(lagging.Close)
		second, err := f.cluster.StartSecondAPIServer(f.Context(), lagging.URL)
		harness.Must(f, err)
		f.Cleanup(second.APIServer.Stop)

		// The test's own client stays with the first server.
		first := f.cluster
		f.cluster = &harness.Cluster{Cluster: second, Client: first.Client}
		replicas, objects := f.deploy(2)
		lag.Store(int64(6 * time.Second))
		f.stayUp(3*f.lease, replicas...)
		changed := time.Now()
		if f.expectService(objects); time.Since(changed) < 6*time.Second {
			f.Error("the second server does not lag, so this proves nothing")
		}

		f.cluster = first
		f.start("--leader-elect")
		replicas[0].Kill()
		f.expectService(objects)
		f.expectOneOwner()
	})
}

// A request that times out closes the Leases' connections, and so ends other requests, which must not close them again.
func TestWorkResumesOnASlowServerAfterAStall(t *testing.T) {
	slow(t, plain, func(f *fleet) {
		f.lease = 10 * time.Second
		objects, p := f.create(5, nil), f.join()
		f.expectService(objects)
		p.Inject(delay(3500 * time.Millisecond))
		heal := p.Inject(delay(6 * time.Second))
		time.Sleep(2 * f.lease)
		heal()
		if !p.Running() { // It has lost the leader election, and the kubelet would start it again.
			f.start().Inject(delay(3500 * time.Millisecond))
		}
		f.expectService(objects)
	})
}

func TestAReplicaIsReplacedWhileRequestsAreSlow(t *testing.T) {
	for name, slowOnes := range map[string]int{"the leader's": 1, "everybody's": 3} {
		t.Run(name, func(t *testing.T) {
			slow(t, writes, func(f *fleet) {
				replicas, objects := f.deploy(3)
				for _, p := range replicas[:slowOnes] {
					p.Inject(delay(3 * time.Second))
				}
				f.stayUp(2*f.lease, replicas[1:]...)
				replicas[1].Kill()
				f.expectService(objects)
				f.expectOneOwner()
			})
		})
	}
}

func TestALeaderThatIsTooSlowGivesWay(t *testing.T) {
	slow(t, writes, func(f *fleet) {
		replicas, objects := f.deploy(2)
		replicas[0].Inject(delay(7 * time.Second))
		f.await(leads, replicas[1].name, "")
		f.expectService(objects)
	})
}
