package sim

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	first     = flag.Uint64("sim.seed", 1, "the first seed")
	histories = flag.Uint64("sim.histories", 100, "how many seeds to run")
	duration  = flag.Duration("sim.duration", 0, "run seeds for this long, however many that makes")
	timings   = flag.Int("sim.timings", 2, "under how many seeds to run each script")
	shrink    = flag.Bool("sim.shrink", true, "shrink a history that fails")
	lines     = flag.Int("sim.trace", 40, "how many lines of a failure's trace to print")
)

func TestHistories(t *testing.T) {
	// The heap is tiny, and at the default pace collecting it is half the cost.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	var total Counts
	caches := map[string]int{}
	seed, began := *first, time.Now()
	for ; (*duration == 0 && seed-*first < *histories) || time.Since(began) < *duration; seed++ {
		script := Generate(seed)
		result := Run(script)
		if v := result.Violation; v != nil {
			t.Errorf("seed %d violates %v\nReplay it with: make sim SEED=%d HISTORIES=1", seed, v, seed)
			if *shrink {
				t.Logf("Shrunk, for testdata/:\n%s", report(Shrink(script)))
			}
			return
		}
		total.Add(result.Counts)
		caches[cachesOf(script)]++
		if done := seed - *first + 1; done%10000 == 0 {
			t.Logf("%d histories", done)
		}
	}
	n := int(seed - *first)
	t.Logf("%d histories from seed %d, no violation: %+v, caches: %v", n, *first, total, caches)
	// Few histories have pods, a crash and idle objects all at once.
	if n >= 100 && min(total.Claims, total.Releases, total.Moves, 2*total.Hastened, total.Fenced, total.Narrowed, total.Overruns, total.Finalized, total.Deleted, total.Released, total.GivenUp, total.Followed, total.Unclaimed, total.Canaried, total.Progressed, 2*total.RolledOut, 2*total.RolledBack, caches["full"], caches["partitioned"], caches["mixed"]) < n/20 {
		t.Error("too little happens in the histories for them to prove anything")
	}
}

func cachesOf(script Script) (caches string) {
	for _, c := range script.Commands {
		if c[0] == "cache" && caches != "" && caches != c[1] {
			return "mixed"
		} else if c[0] == "cache" {
			caches = c[1]
		}
	}
	return caches
}

func report(script Script) string {
	result := Trace(script)
	tail := result.Trace[max(0, len(result.Trace)-*lines):]
	return fmt.Sprintf("%s\n%s\n%v", script, strings.Join(tail, "\n"), result.Violation)
}

// Each script runs under its own seed, and under others for other timings.
func TestScripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			script, err := Parse(string(text))
			if err != nil {
				t.Fatal(err)
			}
			for range *timings {
				if Run(script).Violation != nil {
					t.Fatal(report(script))
				}
				script.Seed++
			}
		})
	}
}

func TestAHistoryReplaysExactlyFromItsText(t *testing.T) {
	for seed := range uint64(30) {
		script := Generate(seed)
		parsed, err := Parse(script.String())
		if err != nil {
			t.Fatal(err)
		}
		once, again := Trace(script), Trace(parsed)
		if !slices.Equal(once.Trace, again.Trace) || once.Counts != Run(script).Counts {
			t.Fatalf("seed %d ran differently the second time", seed)
		}
	}
}

func TestShrinkKeepsOnlyWhatAFailureNeeds(t *testing.T) {
	script, err := Parse("start a prod\nstart b laptop\ncreate x\nwait 1s\npause a 1s\nexpect a exited")
	if err != nil {
		t.Fatal(err)
	}
	if got := Shrink(script).Commands; len(got) != 1 || got[0].String() != "expect a exited" {
		t.Errorf("shrunk to %q", got)
	}
}
