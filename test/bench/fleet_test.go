package bench

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/internal/harness"
)

// A fleet is the replicas of one deployment. The oldest is first, and leads.
type fleet struct {
	*bench
	t        *testing.T
	config   replica.Config
	count    int
	replicas []*process
	feed     *feed
	loaded   bool
	// settled has the partitions' owners when the fleet last settled.
	settled map[format.Partition]string
}

type process struct {
	*harness.Process
	t      *testing.T
	config replica.Config
}

// fleet returns a fleet for count objects, with no replicas yet.
func (b *bench) fleet(t *testing.T, count int, config replica.Config) *fleet {
	return b.fleetIn(t, b.namespace(t, stock{count: count, claimed: config.Engine == replica.Envshard && !config.Pods, pods: config.Pods}), count, config)
}

// fleetIn is fleet for the objects in a namespace.
func (b *bench) fleetIn(t *testing.T, namespace string, count int, config replica.Config) *fleet {
	config.Namespace, config.Objects, config.Group = namespace, count, fmt.Sprint("election-", b.processes)
	config.Partitioned = config.Partitioned || *cache == "partitioned"
	return &fleet{bench: b, t: t, config: config, count: count, feed: &feed{}}
}

// launch starts a process, and returns once it is ready.
func (f *fleet) launch(environment string) *process {
	f.processes++
	config := f.config
	config.Environment, config.Name = environment, fmt.Sprintf("%s-%d", filepath.Base(f.t.Name()), f.processes)
	config.Control, config.Probes = harness.FreeAddress(f.t), harness.FreeAddress(f.t)
	if *profile {
		config.Profile = filepath.Join(*out, fmt.Sprintf("%s-%s", config.Name, strings.ReplaceAll(string(config.Engine), " ", "-")))
	}
	argument, err := json.Marshal(config)
	harness.Must(f.t, err)
	program, err := os.Executable()
	harness.Must(f.t, err)
	cmd := f.cluster.Command(f.t, f.cluster.Config(), program, replica.Operator, string(argument))
	cmd.Stdout = &announcements{feed: f.feed, process: config.Name}
	p := &process{Process: harness.Spawn(f.t, config.Name, cmd), t: f.t, config: config}
	await(f.t, config.Name+" to be ready", func() bool {
		harness.Must(f.t, p.Died())
		response, err := http.Get("http://" + config.Probes + "/readyz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	return p
}

// grow adds replicas until there are count, and lets the fleet settle.
func (f *fleet) grow(count int) *fleet {
	for len(f.replicas) < count {
		f.replicas = append(f.replicas, f.launch("prod"))
		if first := f.replicas[0]; f.config.Engine != replica.Envshard {
			await(f.t, "a leader", func() bool { return first.stats().LeaseWrites > 0 })
		}
	}
	f.settle()
	return f
}

// settle waits until the shares are even, and every object has been reconciled
// by the process that has it now.
func (f *fleet) settle() {
	if f.config.Engine == replica.Envshard {
		f.awaitMoves()
	} else {
		await(f.t, "the leader to reconcile every object", func() bool { return f.total().Objects == int64(f.count) })
	}
	if !f.loaded {
		f.quiesce()
	}
}

func (f *fleet) awaitMoves() {
	var owners map[format.Partition]string
	await(f.t, "even shares", func() bool { owners = f.owners(); return len(owners) == 256 })
	gained := map[string]int64{}
	for number := range f.count {
		if partition := f.partition(number); owners[partition] != f.settled[partition] {
			gained[owners[partition]]++
		}
	}
	for _, p := range f.replicas {
		await(f.t, p.config.Name+" to reconcile what it gained", func() bool { return p.stats().Objects >= gained[p.config.Name] })
		p.ask("/forget")
	}
	f.settled = owners
}

// load gives every replica work without end.
func (f *fleet) load() {
	for _, p := range f.replicas {
		p.ask("/load")
	}
	f.loaded = true
}

// quiesce waits for a time with no reconcile and no request, Leases aside.
func (f *fleet) quiesce() {
	await(f.t, "quiet", func() bool {
		before := f.total()
		time.Sleep(500 * time.Millisecond)
		after := f.total()
		return before.Reconciles == after.Reconciles && before.Reads == after.Reads && before.Writes == after.Writes
	})
}

func (f *fleet) partition(number int) format.Partition {
	return format.PartitionOf(f.config.Namespace, strconv.Itoa(number), false)
}

// environments reads the Leases.
func (f *fleet) environments() []roster.Environment {
	var leases coordinationv1.LeaseList
	harness.Must(f.t, f.cluster.Client.List(f.t.Context(), &leases, client.InNamespace(f.config.Namespace)))
	listed := lease.Event{Type: lease.Listed}
	for _, l := range leases.Items {
		listed.Records = append(listed.Records, lease.RecordOf(&l))
	}
	roster := roster.New(replica.Operator, f.config.Namespace, time.Second)
	roster.Observe(listed, lease.Instant{})
	return roster.Environments(lease.Instant{})
}

// owners returns the process that has each partition, or nil while shares are uneven.
func (f *fleet) owners() map[format.Partition]string {
	instances := map[string]roster.Instance{}
	for _, e := range f.environments() {
		for _, i := range e.Instances {
			instances[i.Version] = i
		}
	}
	owners := map[format.Partition]string{}
	for _, p := range f.replicas {
		share := instances[p.config.Name].Partitions
		if share.Len() < 256/len(f.replicas) {
			return nil
		}
		for partition := range share.All() {
			owners[partition] = p.config.Name
		}
	}
	return owners
}

// dropOldest takes the leader out of the fleet, for the caller to end.
func (f *fleet) dropOldest() *process {
	oldest := f.replicas[0]
	f.replicas = f.replicas[1:]
	return oldest
}

func (f *fleet) stop() {
	for _, p := range f.replicas {
		p.terminate()
	}
	for _, p := range f.replicas {
		p.ExitCode()
	}
	f.replicas = nil
}

func (f *fleet) route(number int, environment string) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, format.DefaultKeys(replica.Operator).Route, environment)
	harness.Must(f.t, f.cluster.Client.Patch(f.t.Context(), object(f.config.Namespace, number), client.RawPatch(types.MergePatchType, patch)))
}
