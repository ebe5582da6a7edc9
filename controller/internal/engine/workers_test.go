package engine

import (
	"testing"
	"time"

	"envshard.dev/envshard/lease"
)

func TestOnlyWorkersThatFinishNothingWhileRequestsWaitAreStuck(t *testing.T) {
	// Each letter is ten seconds, and a sample. A reconcile begins at b, and one ends and the
	// next begins at e. No request waits at q, nor at D, which lasts two days.
	for story, want := range map[string]bool{
		"bb...":          true,
		"bb..":           false,
		"b.........":     false,
		"bb..e.":         false,
		"bbqqqqqq":       false,
		"bbeeeeeeee":     false,
		"bb....e.......": false, // It has been that slow before.
		"bb.e.....":      true,
		"bb....eDe....":  true,
	} {
		w, stuck, now := Workers{Count: 2}, false, lease.Instant{}
		for _, letter := range story {
			if letter == 'e' {
				w.End(now)
			}
			if letter == 'b' || letter == 'e' {
				w.Begin(now)
			}
			_, stuck = w.Sample(letter != 'q' && letter != 'D', 10*time.Second, now)
			if now.Monotonic += 10 * time.Second; letter == 'D' {
				now.Monotonic += 48 * time.Hour
			}
		}
		if stuck != want {
			t.Errorf("%s: stuck is %v", story, stuck)
		}
	}
}

func TestUtilizationCountsReconcilesThatHaveNotEnded(t *testing.T) {
	at := func(seconds int) lease.Instant { return lease.Instant{Monotonic: time.Duration(seconds) * time.Second} }
	w := Workers{Count: 4}
	w.Begin(at(0))
	w.Begin(at(2))
	w.End(at(8))
	if got, _ := w.Sample(false, time.Second, at(10)); got != 0.4 {
		t.Errorf("got %v, want 16 of 40 seconds", got)
	}
	if got, _ := w.Sample(false, time.Second, at(20)); got != 0.25 {
		t.Errorf("then got %v, want one of four workers", got)
	}
}
