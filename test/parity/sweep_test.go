package parity

import (
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"envshard.dev/envshard/test/internal/proxy"
)

var sweep = flag.Bool("sweep", false, "measure both modes under each delay and each lag")

// sweepWindow is how long a change may take to be served.
const sweepWindow = 90 * time.Second

// A cell is one measurement of the sweep.
type cell struct {
	fault, who, mode string
	length           time.Duration
}

// A share is the percentage of the objects that were served, before and after a replica was killed.
type share struct{ steady, afterKill int }

func TestSweep(t *testing.T) {
	if !*sweep {
		t.Skip(`it takes ten minutes: run "make sweep"`)
	}
	lengths := []time.Duration{0, 2 * time.Second, 3 * time.Second, 4500 * time.Millisecond, 6 * time.Second, 12 * time.Second}
	faults := map[string]func(time.Duration) proxy.Fault{"request delay": delay, "watch lag": watchLag}
	var rows []cell
	for _, fault := range []string{"request delay", "watch lag"} {
		for _, who := range []string{"one replica", "the leader", "all"} {
			rows = append(rows, cell{fault: fault, who: who})
		}
	}
	var mu sync.Mutex
	shares := map[cell]share{}
	t.Run("cells", func(t *testing.T) {
		for _, c := range rows {
			for _, c.length = range lengths {
				for _, c.mode = range []string{envshard, leaderElection} {
					c := c
					t.Run(fmt.Sprint(c), func(t *testing.T) {
						t.Parallel()
						s := newFleet(t, &shared, c.mode, writes).measure(c.who, faults[c.fault](c.length))
						mu.Lock()
						defer mu.Unlock()
						shares[c] = s
					})
				}
			}
		}
	})

	var table strings.Builder
	table.WriteString("| | of |")
	for _, length := range lengths {
		fmt.Fprintf(&table, " %g s |", length.Seconds())
	}
	table.WriteString("\n|" + strings.Repeat("---|", 2+len(lengths)))
	for _, row := range rows {
		fmt.Fprintf(&table, "\n| %s | %s |", row.fault, row.who)
		for _, length := range lengths {
			ours, theirs := shares[cell{row.fault, row.who, envshard, length}], shares[cell{row.fault, row.who, leaderElection, length}]
			fmt.Fprintf(&table, " %d / %d |", min(ours.steady, ours.afterKill), min(theirs.steady, theirs.afterKill))
			if ours.steady < theirs.steady || ours.afterKill < theirs.afterKill {
				t.Errorf("with a %s of %s for %s, envshard serves %+v, and leader election %+v", row.fault, length, row.who, ours, theirs)
			}
		}
	}
	t.Logf("The percentage of objects served, under envshard / under leader election:\n%s", &table)
}

// measure lets a fault settle in on three replicas, and changes every object. It then kills the
// first leader, or a peer if the fault is the leader's alone, and changes them again.
func (f *fleet) measure(who string, fault proxy.Fault) (s share) {
	replicas, objects := f.deploy(3)
	troubled, victim := replicas, replicas[0]
	switch who {
	case "one replica":
		troubled = replicas[1:2]
	case "the leader":
		troubled, victim = replicas[:1], replicas[1]
	}
	for _, p := range troubled {
		p.Inject(fault)
	}
	servedShare := func() int {
		f.change(objects...)
		for end := time.Now().Add(sweepWindow); len(f.unserved(objects...)) > 0 && time.Now().Before(end); {
			time.Sleep(time.Second)
		}
		return 100 - 100*len(f.unserved(objects...))/len(objects)
	}
	time.Sleep(2 * f.lease) // A Lease that was valid when the fault began must not count.
	s.steady = servedShare()
	victim.Kill()
	s.afterKill = servedShare()
	return s
}
