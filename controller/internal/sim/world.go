package sim

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
)

// The operator that every history runs.
const (
	operator           = "op"
	leaseNamespace     = "op-system"
	defaultEnvironment = "prod"
	leaseDuration      = 10 * time.Second
	drainTimeout       = 5 * time.Second
	orphanGrace        = 8 * time.Second
	formerFinalizer    = "example.com/former"
	// filterLabel is what the author's selector asks for, if there is one.
	filterLabel = "example.com/managed"
	// loanLabel is what every keeper's selector asks for.
	loanLabel = "example.com/lent"
)

// A Result is the outcome of one history.
type Result struct {
	// Violation is nil if every guarantee held.
	Violation *Violation
	Counts    Counts
	// Trace is empty unless the history was run by [Trace].
	Trace []string
}

// A Violation is a broken guarantee.
type Violation struct {
	// Guarantee is "G1" to "G8", [lastCall], "pause", "quarantine", "rollout", or "script" for a command that failed.
	Guarantee string
	At        time.Duration
	Detail    string
}

func (v *Violation) Error() string {
	return fmt.Sprintf("%s at %.3fs: %s", v.Guarantee, v.At.Seconds(), v.Detail)
}

// Counts say how much happened, so that a batch in which nothing did cannot pass.
type Counts struct {
	Faults, Reconciles, Claims, Releases, Disowned int
	// These count the hooks that succeeded, and the cleanups that never did.
	Finalized, Deleted, Released, GivenUp int
	// Followed counts the reconciles under a root's permit, and Unclaimed those under a partition's.
	Followed, Unclaimed int
	// Moves counts the reconciles that followed another process's.
	Moves int
	// Canaried counts the objects that were at rest in a canary.
	Canaried int
	// These count the rollouts that a leader has completed, and those that it has rolled back.
	RolledOut, RolledBack int
	// Progressed counts the times that work went on in a cluster in trouble.
	Progressed int
	// Overruns counts the processes that ended because their work did not.
	Overruns int
	// Narrowed counts the watches of Leases that left out the quiet ones.
	Narrowed int
	// Fenced counts the writes that a permit refused.
	Fenced int
	// Hastened counts the reconciles that followed a dead process's before its Lease could have run out.
	Hastened, Quarantined int
	// LateWrites and Overlaps would be violations, were they not on the list of
	// what is not guaranteed. history.go says exactly when.
	LateWrites, Overlaps int
}

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	c.Faults += other.Faults
	c.Reconciles += other.Reconciles
	c.Claims += other.Claims
	c.Releases += other.Releases
	c.Disowned += other.Disowned
	c.Finalized += other.Finalized
	c.Deleted += other.Deleted
	c.Released += other.Released
	c.GivenUp += other.GivenUp
	c.Followed += other.Followed
	c.Unclaimed += other.Unclaimed
	c.Moves += other.Moves
	c.Canaried += other.Canaried
	c.RolledOut += other.RolledOut
	c.RolledBack += other.RolledBack
	c.Progressed += other.Progressed
	c.Fenced += other.Fenced
	c.Overruns += other.Overruns
	c.Narrowed += other.Narrowed
	c.Hastened += other.Hastened
	c.Quarantined += other.Quarantined
	c.LateWrites += other.LateWrites
	c.Overlaps += other.Overlaps
}

func (c *Counts) patched(action decision.Action) {
	if count := map[decision.Action]*int{decision.Claim: &c.Claims, decision.Release: &c.Releases, engine.Disown: &c.Disowned}[action]; count != nil {
		*count++
	}
}

// Run plays a script until a guarantee breaks or the world is at rest.
func Run(script Script) Result { return play(script, false) }

// Trace is [Run], and also records what happened.
func Trace(script Script) Result { return play(script, true) }

func play(script Script, tracing bool) Result {
	w := &world{random: rand.New(rand.NewPCG(script.Seed, 1)), tracing: tracing, keys: format.DefaultKeys(operator)}
	w.keys.FormerFinalizers = []string{formerFinalizer}
	w.controllers = []controller{{finalize: true, deleted: true, released: true}}
	for _, command := range script.Commands {
		if w.Violation == nil {
			w.logf("» %s", command)
			w.perform(command)
		}
	}
	w.calm()
	w.countCanaried()
	w.changeAndDeleteAll()
	return w.Result
}

// A world is one history in progress. It runs on one goroutine, and never
// ranges over a map, so that it is repeatable.
type world struct {
	Result
	random  *rand.Rand
	tracing bool
	keys    format.Keys

	// now is true time, which no process can read.
	now    time.Duration
	agenda agenda
	serial uint64

	server    server
	trouble   trouble
	processes []*process
	followers []*follower
	// These describe the operator. filter is "", "release" or "restore".
	controllers []controller
	filter      string
	giveUpAfter time.Duration
	// followed gives each name a follower, and the operator one key that is unclaimed.
	followed bool
	// partitioned and byNamespace are options of the processes that start next.
	partitioned, byNamespace bool
	widePause                widePause
	// pods, groupOnLeader, toldDefault and watchers are too.
	watchers      int
	groupOnLeader bool
	pods          bool
	toldDefault   string
	// podEvents has all that a watch of Pods has shown. A new process hears it all again.
	podEvents []*corev1.Pod
	rollouts  rollouts
	// busy makes every reconcile write, and ask for another.
	busy bool
	// erasing makes some of those writes erase the marks.
	erasing bool
	// jitter holds up one message in four.
	jitter bool
	// work is how long a reconcile takes. Zero lets the seed choose.
	work time.Duration
	// faultsEnd is when the last fault, or what it has delayed, is over.
	faultsEnd time.Duration
}

// mark returns a number that is larger than all before it.
func (w *world) mark() uint64 {
	w.serial++
	return w.serial
}

func (w *world) after(delay time.Duration, do func()) {
	heap.Push(&w.agenda, &event{at: w.now + delay, serial: w.mark(), do: do})
}

func (w *world) wait(d time.Duration) {
	end := w.now + d
	for w.Violation == nil && len(w.agenda) > 0 && w.agenda[0].at <= end {
		next := heap.Pop(&w.agenda).(*event)
		w.now = next.at
		next.do()
	}
	w.now = end
}

func (w *world) between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.random.Int64N(int64(high-low)+1))
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) violate(guarantee, format string, args ...any) {
	if w.Violation == nil {
		w.Violation = &Violation{Guarantee: guarantee, At: w.now, Detail: fmt.Sprintf(format, args...)}
	}
}

type event struct {
	at     time.Duration
	serial uint64
	do     func()
}

// An agenda is a heap of events, earliest first.
type agenda []*event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)   { *a = append(*a, e.(*event)) }

func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || (a[i].at == a[j].at && a[i].serial < a[j].serial)
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}
