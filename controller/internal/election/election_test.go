package election

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"envshard.dev/envshard/lease"
)

// The duration is controller-runtime's default.
const duration = 15 * time.Second

type guarded struct {
	link
	state atomic.Int64
	stop  context.CancelFunc
}

func (g *guarded) is(state State) bool { return State(g.state.Load()) == state }

func startGuard(t *testing.T, s *store, duration time.Duration, hold bool) *guarded {
	ctx, stop := context.WithCancel(t.Context())
	g := &guarded{link: link{store: s}, stop: stop}
	guard := &Guard{Leases: &g.link, Name: "old", Duration: duration, Identity: "envshard/op", Hold: hold, Clock: lease.SystemClock()}
	go func() {
		if err := guard.Run(ctx, func(state State) { g.state.Store(int64(state)) }); err != nil {
			t.Error(err)
		}
	}()
	synctest.Wait()
	return g
}

// An elector is client-go's own.
type elector struct {
	link
	leads atomic.Bool
}

func startElector(t *testing.T, s *store) *elector {
	e := &elector{link: link{store: s}}
	go leaderelection.RunOrDie(logr.NewContext(t.Context(), logr.Discard()), leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Name: "old"}, Client: &e.link, LockConfig: resourcelock.ResourceLockConfig{Identity: "plain"},
		},
		// An eager one finds the earliest moment.
		LeaseDuration: duration, RenewDeadline: 10 * time.Second, RetryPeriod: 20 * time.Millisecond,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { e.leads.Store(true) },
			OnStoppedLeading: func() { e.leads.Store(false) },
		},
	})
	synctest.Wait()
	return e
}

// until returns how long a condition took to hold, or a minute.
func until(holds func() bool) time.Duration {
	start := time.Now()
	for synctest.Wait(); !holds() && time.Since(start) < time.Minute; synctest.Wait() {
		time.Sleep(10 * time.Millisecond)
	}
	return time.Since(start)
}

func TestAGuardWaitsOutACrashedLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{}
		old := startElector(t, s)
		prod, laptop := startGuard(t, s, duration, true), startGuard(t, s, duration, false)
		if took := until(func() bool { return !prod.is(Taken) || !laptop.is(Taken) }); took < time.Minute {
			t.Fatalf("a guard stopped waiting for a live leader after %s", took)
		}
		old.hangs.Store(true)
		if took := until(func() bool { return prod.is(Clear) || laptop.is(Clear) }); took < duration-time.Second || took > duration*12/10 || old.leads.Load() {
			t.Errorf("a guard went ahead %s after the crash", took)
		}
		if took := until(func() bool { return prod.is(Clear) && laptop.is(Clear) }); took > duration/10 {
			t.Errorf("the other followed %s later", took)
		}
	})
}

func TestAnyGuardThatHoldsKeepsAnElectorOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{}
		first, second := startGuard(t, s, duration, true), startGuard(t, s, duration, true)
		laptop, old := startGuard(t, s, duration, false), startElector(t, s)
		first.hangs.Store(true)
		if took := until(func() bool { return old.leads.Load() || !second.is(Clear) }); took < time.Minute {
			t.Fatalf("the Lease was lost after %s", took)
		}
		second.stop()
		if took := until(func() bool { return laptop.is(Taken) }); took > duration*12/10 || !old.leads.Load() {
			t.Errorf("the laptop gave way after %s", took)
		}
	})
}

func TestGuardsHoldAtAnyDelayThatAnElectorSurvives(t *testing.T) {
	for delay := 100 * time.Millisecond; delay < 5*time.Second; delay += 200 * time.Millisecond {
		for slow := 1; slow <= 3; slow++ {
			synctest.Test(t, func(t *testing.T) {
				s := &store{}
				var guards []*guarded
				for range 3 {
					guards = append(guards, startGuard(t, s, duration, true))
					time.Sleep(700 * time.Millisecond)
				}
				old := startElector(t, s)
				for _, g := range guards[:slow] {
					g.delay.Store(int64(delay))
				}
				stopped := func() bool {
					return old.leads.Load() || slices.ContainsFunc(guards, func(g *guarded) bool { return !g.is(Clear) })
				}
				if took := until(stopped); took < time.Minute {
					t.Errorf("with %d of 3 behind a delay of %s, one stopped work after %s", slow, delay, took)
				}
				for _, g := range guards {
					g.delay.Store(0)
					g.stop()
				}
				time.Sleep(duration)
			})
		}
	}
}

func TestAGuardThatIsCutOffLeavesTimeToDrain(t *testing.T) {
	for name, cut := range map[string]func(*guarded){
		"every request hangs": func(g *guarded) { g.hangs.Store(true) },
		"writes hang":         func(g *guarded) { g.mute.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			// With the shorter, two renewals can fall into one second.
			for _, duration := range []time.Duration{2 * time.Second, duration} {
				for phase := duration / 20; phase < duration; phase += duration / 20 {
					synctest.Test(t, func(t *testing.T) {
						s := &store{}
						g, old := startGuard(t, s, duration, true), startElector(t, s)
						time.Sleep(phase)
						cut(g)
						until(func() bool { s.touch(); return g.is(Unknown) })
						if left := until(old.leads.Load); left < duration*4/10 || left == time.Minute {
							t.Errorf("with a duration of %s and a cut at %s, reconciles had %s to end", duration, phase, left)
						}
					})
				}
			}
		})
	}
}
