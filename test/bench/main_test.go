package bench

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/bench/internal/report"
	"envshard.dev/envshard/test/internal/harness"
)

var (
	sizeName = flag.String("size", "", "full, quick, or tiny to try the benchmarks themselves")
	rowNames = flag.String("rows", "", "the rows to run, separated by commas (default: all)")
	rounds   = flag.Int("rounds", 0, "how often to measure each row (default: as the size has it)")
	out      = flag.String("out", ".", "the directory for the table, the JSON and the figures")
	etcd     = flag.String("etcd", "", "the path of an etcd to use in place of the installed one")
	cache    = flag.String("cache", "full", "envshard's cache, in the rows that do not name one")
	profile  = flag.Bool("profile", false, "write CPU and heap profiles of each process to the -out directory")
)

// A size is how much is measured.
type size struct {
	rounds int
	// objects is the usual number, and many that of the rows about memory.
	objects, many int
	// crowd is the number of replicas in the row about fan-out. Zero skips that row.
	crowd int
	// window is for how long a rate is measured.
	window time.Duration
	// steady is for how long a balanced load must move nothing. Zero skips that row.
	steady time.Duration
}

// A bench is one run.
type bench struct {
	size
	cluster *harness.Cluster
	report  report.Report
	// namespaces has the objects made so far, which rows share.
	namespaces map[stock]string
	processes  int
}

type row struct {
	name string
	run  func(*testing.T)
}

// The rows with many objects come last: they leave the API server a large heap.
func (b *bench) rows() []row {
	return []row{
		{"sigterm", b.sigterm}, {"kill", b.kill}, {"rolling", b.rolling}, {"scaling", b.scaling},
		{"cpu", b.cpu}, {"writes", b.writes}, {"handover", b.handover}, {"join", b.join}, {"idle", b.idle},
		{"crashloop", b.crashLoop}, {"zipf", b.zipf}, {"fanout", b.fanOut}, {"leases", b.leaseTraffic},
		{"heap", b.heap}, {"rebalance", b.rebalance}, {"startup", b.startup}, {"adoption", b.adoption}, {"followers", b.followers},
		{"families", b.families}, {"growth", b.growth}, {"churn", b.churn},
	}
}

// TestMain is also the operator's main function: the test binary runs itself.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != replica.Operator {
		m.Run()
	} else if err := replica.Run(os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func newBench(t *testing.T) *bench {
	if *sizeName == "" {
		t.Skip(`run "make bench"`)
	}
	b := &bench{namespaces: map[stock]string{}, size: map[string]size{
		"full":  {rounds: 3, objects: 2000, many: 20000, crowd: 32, window: 5 * time.Second, steady: 10 * time.Minute},
		"quick": {rounds: 3, objects: 300, many: 3000, window: time.Second},
		"tiny":  {rounds: 1, objects: 100, many: 1000, crowd: 4, window: time.Second},
	}[*sizeName]}
	if b.rounds == 0 {
		t.Fatalf("there is no size %q: use full, quick or tiny", *sizeName)
	}
	if *rounds > 0 {
		b.rounds = *rounds
	}
	if *cache != "full" && *cache != "partitioned" {
		t.Fatalf("there is no cache %q: use full or partitioned", *cache)
	}
	harness.Must(t, os.MkdirAll(*out, 0o755))
	return b
}

func TestBench(t *testing.T) {
	b := newBench(t)
	rows := choose(t, b.rows())
	// An audit log would slow every request, and so flatter any overhead of ours.
	const noAudit = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n"
	b.cluster = harness.Start(t, harness.Options{Sandbox: sandbox.Options{EtcdBinary: *etcd, AuditPolicy: noAudit}})
	b.run(t, rows)
}

func (b *bench) run(t *testing.T, rows []row) {
	b.report.Setting = fmt.Sprintf("%d objects of 4 KiB unless stated; %s cache unless stated; median (range) of %d rounds; %d cores, %s/%s, %s.",
		b.objects, *cache, b.rounds, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
	for _, r := range rows {
		t.Run(r.name, r.run)
		b.save(t) // An interrupted run keeps what it has.
	}
	harness.Must(t, b.report.WriteTable(os.Stdout))
}

func choose(t *testing.T, rows []row) []row {
	if *rowNames == "" {
		return rows
	}
	var known []string
	for _, r := range rows {
		known = append(known, r.name)
	}
	chosen := strings.Split(*rowNames, ",")
	for _, name := range chosen {
		if !slices.Contains(known, name) {
			t.Fatalf("there is no row %q: choose from %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(rows, func(r row) bool { return !slices.Contains(chosen, r.name) })
}

func (b *bench) save(t *testing.T) {
	write := func(name string, content []byte) {
		harness.Must(t, os.WriteFile(filepath.Join(*out, name), content, 0o644))
	}
	var table strings.Builder
	harness.Must(t, b.report.WriteTable(&table))
	write("table.md", []byte(table.String()))
	results, err := json.MarshalIndent(b.report, "", "  ")
	harness.Must(t, err)
	write("results.json", results)
	if len(b.report.Scaling) > 0 {
		write("scaling.svg", b.report.ScalingSVG("Reconciles a second, when each waits 50 ms on I/O"))
	}
	if len(b.report.Failover) > 0 {
		write("failover.svg", b.report.FailoverSVG("Time until a peer reconciles"))
	}
}

// eachRound shows progress.
func (b *bench) eachRound(t *testing.T, round func()) {
	for i := range b.rounds {
		fmt.Fprintf(t.Output(), "round %d of %d\n", i+1, b.rounds)
		round()
	}
}

// await polls more finely than the harness, and waits longer.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited five minutes for %s", what)
		}
	}
}
