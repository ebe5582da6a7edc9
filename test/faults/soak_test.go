package faults

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"envshard.dev/envshard/test/internal/subject"
)

var (
	soakFor  = flag.Duration("soak", 0, "for how long to draw faults at random")
	soakSeed = flag.Uint64("seed", 0, "what to draw them from (default: a random seed); the timing is never the same twice")
)

const (
	soakLease      = 5 * time.Second
	faultsPerRound = 12
)

// A soak is a fleet under faults that overlap, while a user changes, re-routes,
// deletes and creates objects. Each round ends in a calm, in which everything
// must recover and then fall silent.
type soak struct {
	*fleet
	random *rand.Rand
	// ends has the faults that go on.
	ends []ending
	// held has the processes that are frozen, and so take no other signal.
	held  map[*replica]bool
	tally map[string]int
}

type ending struct {
	at  time.Time
	end func()
}

func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip(`run "make soak"`)
	}
	seed := *soakSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Log("seed", seed)
	s := &soak{
		fleet: newFleet(t, &shared, soakLease), random: rand.New(rand.NewPCG(seed, 0)),
		held: map[*replica]bool{}, tally: map[string]int{},
	}
	s.mayOverrun = true // Half of the reconciles ignore their context.
	defer s.report(time.Now())
	for range 40 {
		s.add()
	}
	s.start("prod", "--cache=full")
	s.calm()
	s.expectStreamingLists()
	for begun := time.Now(); time.Since(begun) < *soakFor && len(s.judge()) == 0; {
		s.timedCrash()
		for range faultsPerRound {
			s.inject()
			s.pass(s.between(time.Second/2, soakLease))
		}
		s.calm()
	}
}

func (s *soak) report(begun time.Time) {
	s.judge()
	faults, cleanups, fenced := 0, 0, 0
	for _, name := range slices.Sorted(maps.Keys(s.tally)) {
		s.t.Logf("%4d × %s", s.tally[name], name)
		faults += s.tally[name]
	}
	overran := slices.DeleteFunc(slices.Clone(s.replicas), func(r *replica) bool { return !r.overran() })
	s.t.Logf("%d processes exited because their work did not stop", len(overran))
	for _, run := range s.past.Runs {
		if run.Saw.Terminating {
			cleanups++
		}
		if wasFenced(run) {
			fenced++
		}
	}
	s.t.Logf("%s: %d faults, %d processes, %d runs (%d of them cleanups), %d writes landed, %d fenced, %d objects deleted",
		time.Since(begun).Round(time.Second), faults, len(s.replicas), len(s.past.Runs), cleanups, len(s.past.Writes), fenced, len(s.past.Gone))
}

// calm ends every fault, and expects recovery (G4) and then silence (G2).
func (s *soak) calm() {
	for len(s.ends) > 0 {
		s.pass(time.Second / 2)
	}
	time.Sleep(soakLease) // Requests that a proxy still holds back are faults too, and can end a process.
	s.staff("prod", 3)
	s.staff("laptop", 1+s.random.IntN(2))
	s.settle()
	s.silently(func() { time.Sleep(soakLease) })
}

// timedCrash is the one fault of a round that comes alone, so that G4's limit applies.
func (s *soak) timedCrash() {
	victim := pick(s, s.running("prod"))
	s.tally["kill -9, with the takeover timed"]++
	s.expectTakeover(victim, victim.objects(), victim.kill)
	s.staff("prod", 3)
}

// staff starts or stops processes, of either cache, until there are count.
func (s *soak) staff(environment string, count int) {
	for len(s.running(environment)) > count {
		s.running(environment)[0].terminate()
	}
	for len(s.running(environment)) < count {
		// A process that starts without an API server exits, as any controller does.
		s.start(environment, "--drain-timeout=2s", "--cache", pick(s, []string{"full", "partitioned"})).AwaitLog("Holding the Lease")
	}
}

// pass lets time go by, in which faults end and the user is at work.
func (s *soak) pass(duration time.Duration) {
	for until := time.Now().Add(duration); time.Now().Before(until); time.Sleep(s.between(0, time.Second/2)) {
		for len(s.ends) > 0 && time.Now().After(s.ends[0].at) {
			end := s.ends[0].end
			s.ends = s.ends[1:]
			end()
		}
		switch name, dice := pick(s, s.names()), s.random.IntN(10); {
		case dice < 6:
			s.change(name)
		case dice < 9:
			s.route(s.anyRoute(), name)
		case s.history().Latest(name) != nil: // A DELETE may beat the very first claim.
			s.delete(name)
			s.add()
		}
	}
}

// after makes a fault end within three lease durations.
func (s *soak) after(end func()) {
	s.ends = append(s.ends, ending{time.Now().Add(s.between(time.Second/2, 3*soakLease)), end})
	slices.SortFunc(s.ends, func(a, b ending) int { return a.at.Compare(b.at) })
}

func (s *soak) add() {
	b := pick(s, []behaviour{
		idle(), {subject.Work: "300ms"}, {subject.Work: "4s"}, {subject.Work: "1s", subject.Every: "100ms"},
	})
	if s.random.IntN(2) == 0 {
		b = b.stubborn()
	}
	s.create(1, s.anyRoute(), b)
}

func (s *soak) anyRoute() string { return pick(s, []string{"", "prod", "laptop", "laptop,prod"}) }

func (s *soak) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.random.Int64N(int64(most-least)))
}

func pick[T any](s *soak, from []T) T { return from[s.random.IntN(len(from))] }
