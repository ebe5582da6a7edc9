package cli

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/browser"
	"envshard.dev/envshard/test/internal/harness"
)

// Each round loads the overview, and then times a wrong route from before its patch until
// the screen has the problem. The replicas and the browser are real.
func TestBenchThePage(t *testing.T) {
	if !*fullSize {
		t.Skip(`takes minutes: run "make bench-ui"`)
	}
	const objects, replicas, rounds = 20_000, 20, 20
	s := newSite(t)
	for range replicas {
		s.start("prod", "--config-maps", "--cache=partitioned")
	}
	// The server stores ConfigMaps fastest. They are created with a Token's claim, which spares a write each.
	s.create("first")
	s.await("prod", "first")
	claimed := s.get("first")
	named := func(i int) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: fmt.Sprint("object-", i)}}
	}
	route := func(i int, environment string) {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, s.key("environment"), environment)
		harness.Must(t, cluster.Client.Patch(t.Context(), named(i), client.RawPatch(types.MergePatchType, patch)))
	}
	var creating errgroup.Group
	creating.SetLimit(16)
	for i := range objects - 1 {
		object := named(i)
		object.Annotations, object.Labels, object.Finalizers = maps.Clone(claimed.Annotations), maps.Clone(claimed.Labels), slices.Clone(claimed.Finalizers)
		object.Labels[s.key("partition")] = format.PartitionOf(s.name, object.Name, false).String()
		creating.Go(func() error { return cluster.Client.Create(t.Context(), object) })
	}
	harness.Must(t, creating.Wait())

	began := time.Now()
	page, address := browser.Serve(t, s.command("ui"+s.named()))
	tab := browser.Start(t).Open(address)
	tab.Await(".figures", "Objects 20,000")
	t.Logf("%-32s %s", "from the start until synced", time.Since(began).Round(100*time.Millisecond))
	tab.Await("main", "Without an owner 0", fmt.Sprint("Replicas ", replicas), "No problems.")
	tab.Keep("overview-large")

	var loads, changes []time.Duration
	for round := range rounds {
		tab.Go(address)
		milliseconds, err := strconv.ParseFloat(tab.Eval(`() => new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))`), 64)
		harness.Must(t, err)
		loads = append(loads, time.Duration(milliseconds*float64(time.Millisecond)))

		// The wait puts each round at another point between two of the page's requests.
		time.Sleep(time.Second + time.Duration(round)*23*time.Millisecond)
		began := time.Now()
		route(round, "nowhere")
		tab.Eval(`text => new Promise(done => {
			const look = () => document.getElementById("problems").textContent.includes(text) ? done() : requestAnimationFrame(look);
			look();
		})`, "configmap/"+named(round).Name+" ")
		changes = append(changes, time.Since(began))
		route(round, "prod")
		tab.Await("main", "No problems.")
	}
	// The other screens count for the memory too.
	tab.Click(objectsTab)
	tab.Await("#objects footer", "of 20,000")
	tab.Keep("objects-large")
	tab.Click("#objects tbody a")
	tab.Await("#summary", "prod works on it.")

	for what, times := range map[string][]time.Duration{"the overview, loaded and drawn": loads, "a change, until it is on screen": changes} {
		slices.Sort(times)
		t.Logf("%-32s median %s, worst %s (target: 1s)", what, times[rounds/2].Round(10*time.Millisecond), times[rounds-1].Round(10*time.Millisecond))
	}
	process, err := procfs.NewProc(page.Pid())
	harness.Must(t, err)
	status, err := process.NewStatus()
	harness.Must(t, err)
	t.Logf("%-32s %d MiB (target: 200)", "the most resident memory", status.VmHWM>>20)
	stat, err := process.Stat()
	harness.Must(t, err)
	t.Logf("%-32s %.2f cores", "CPU, with one tab open", stat.CPUTime()/time.Since(began).Seconds())
}
