package faults

import (
	"regexp"

	"k8s.io/client-go/discovery"

	"envshard.dev/envshard/test/internal/harness"
)

// expectStreamingLists expects that the API server has seen a streaming list of
// the operator's objects to its end. On an old etcd informers fall back to a
// plain list in silence, and take another path than they do in production.
func (f *fleet) expectStreamingLists() {
	f.t.Helper()
	client, err := discovery.NewDiscoveryClientForConfig(f.cluster.Config())
	harness.Must(f.t, err)
	metrics, err := client.RESTClient().Get().AbsPath("/metrics").DoRaw(f.t.Context())
	harness.Must(f.t, err)
	count := regexp.MustCompile(`(?m)^apiserver_watch_list_duration_seconds_count\{.*resource="configmaps",scope="namespace".*\} (\d+)$`).FindSubmatch(metrics)
	if count == nil {
		f.t.Fatal(`no informer used a streaming list: pass a current etcd with -etcd, as "make soak" does`)
	}
	f.t.Logf("the API server has completed %s streaming lists of ConfigMaps", count[1])
}
