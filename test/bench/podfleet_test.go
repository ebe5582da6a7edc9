package bench

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/pods"
)

// A podFleet is a fleet whose three replicas are a Deployment's. It ends with its test.
type podFleet struct {
	*fleet
	node       *pods.Cluster
	deployment *pods.Deployment
}

func (b *podBench) deploy(t *testing.T, config replica.Config) podFleet {
	b.processes++
	config.Namespace, config.Objects = b.namespace(t, stock{count: b.objects}), b.objects
	config.Group, config.Control = fmt.Sprint("replicas-", b.processes), "127.0.0.1:0"
	f := podFleet{fleet: &fleet{bench: b.bench, t: t, config: config, count: b.objects, feed: &feed{}}, node: b.node}
	config.AnnounceTo = f.listen()
	argument, err := json.Marshal(config)
	harness.Must(t, err)
	t.Cleanup(func() {
		harness.Eventually(t, "the pods to go", func() error {
			return harness.Expect(f.deployment == nil || len(f.deployment.Pods(t)) == 0, "some stay")
		})
	})
	all := []string{"get", "list", "watch", "create", "update", "patch", "delete"}
	f.deployment = b.node.Deploy(t, pods.Workload{
		Namespace: config.Namespace, Name: config.Group, Image: b.image, Replicas: 3, Args: []string{string(argument)},
		Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{"", "coordination.k8s.io"}, Resources: []string{"configmaps", "events", "leases"}, Verbs: all},
			{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list", "watch"}},
		},
		ClusterRules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"get", "list", "watch"}}},
	})
	if config.Engine == replica.Envshard {
		await(t, "even shares", func() bool {
			return len(slices.DeleteFunc(f.environment().Instances, func(i roster.Instance) bool { return i.Partitions.Len() < 85 })) == 3
		})
	}
	if config.Announce {
		for number := range f.count {
			owner := f.ownerOf(number)
			f.waitFor(number, time.Time{}, func(a announcement) bool { return a.process == owner })
		}
	}
	return f
}

// listen returns the address at which the pods reach the feed.
func (f podFleet) listen() string {
	var nodes corev1.NodeList
	harness.Must(f.t, f.cluster.Client.List(f.t.Context(), &nodes))
	listener, err := net.Listen("tcp", net.JoinHostPort(nodes.Items[0].Status.Addresses[0].Address, "0"))
	harness.Must(f.t, err)
	f.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			go func() {
				defer connection.Close()
				lines := bufio.NewReader(connection)
				pod, _ := lines.ReadString('\n')
				_, _ = io.Copy(&announcements{feed: f.feed, process: strings.TrimSpace(pod)}, lines)
			}()
		}
	}()
	return listener.Addr().String()
}

func (f podFleet) environment() roster.Environment {
	if f.config.Engine != replica.Envshard {
		return roster.Environment{} // The namespace still has the Leases of earlier rounds.
	}
	return append(f.environments(), roster.Environment{})[0]
}

// leader returns the pod that leads, and its Lease.
func (f podFleet) leader() (pod corev1.Pod, leaseName string) {
	await(f.t, "a leader", func() bool {
		name, e := "", f.environment()
		if leaseName = f.config.Group; f.config.Engine != replica.Envshard {
			name, _, _ = strings.Cut(ptr.Deref(f.lease(leaseName).Spec.HolderIdentity, ""), "_")
		} else if at := slices.IndexFunc(e.Instances, func(i roster.Instance) bool { return i.ID == e.Leader }); at >= 0 {
			name, leaseName = e.Instances[at].Host, replica.Operator+".prod."+e.Leader
		}
		return name != "" && f.cluster.Client.Get(f.t.Context(), client.ObjectKey{Namespace: f.config.Namespace, Name: name}, &pod) == nil
	})
	return pod, leaseName
}

func (f podFleet) lease(name string) (l coordinationv1.Lease) {
	harness.Must(f.t, client.IgnoreNotFound(f.cluster.Client.Get(f.t.Context(), client.ObjectKey{Namespace: f.config.Namespace, Name: name}, &l)))
	return l
}

// awaitRenewal returns just after a Lease has been renewed, with the time that its holder gave.
func (f podFleet) awaitRenewal(name string) (at time.Time) {
	before := f.lease(name).Spec.RenewTime.Time
	await(f.t, "a renewal", func() bool { at = f.lease(name).Spec.RenewTime.Time; return at.After(before) })
	return at
}

// ownerOf returns the pod that had an object's partition at the first call.
func (f podFleet) ownerOf(number int) string {
	if f.settled == nil {
		f.settled = map[format.Partition]string{}
		leader, _ := f.leader()
		for partition := range (format.Set{}).Complement().All() {
			f.settled[partition] = leader.Name
		}
		for _, i := range f.environment().Instances {
			for partition := range i.Partitions.All() {
				f.settled[partition] = i.Host
			}
		}
	}
	return f.settled[f.partition(number)]
}

// awaitTakeover returns the seconds from a moment until the first of a pod's objects had
// been reconciled again, and the last.
func (f podFleet) awaitTakeover(pod string, since time.Time) (first, last float64) {
	var waits []float64
	for number := range f.count {
		if f.ownerOf(number) == pod {
			waits = append(waits, f.waitFor(number, since, func(announcement) bool { return true }).Seconds())
		}
	}
	return slices.Min(waits), slices.Max(waits)
}

// paused returns the names of the objects that are.
func (f *fleet) paused() (names []string) {
	keys := format.DefaultKeys(replica.Operator)
	objects := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"}}
	harness.Must(f.t, f.cluster.Client.List(f.t.Context(), objects, client.InNamespace(f.config.Namespace)))
	for _, object := range objects.Items {
		if object.Annotations[keys.Pause()] != "" {
			names = append(names, object.Name)
		}
	}
	return names
}
