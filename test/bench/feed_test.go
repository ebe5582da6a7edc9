package bench

import (
	"bytes"
	"fmt"
	"sync"
	"time"

	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/internal/harness"
)

// A feed has the reconciles that a fleet has announced, by object. The
// processes took the times, so the pipe's delay is not in them.
type feed struct {
	mu         sync.Mutex
	reconciles map[int][]announcement
}

type announcement struct {
	process   string
	at, stamp time.Time
}

// first returns the first reconcile of an object that matches, if there is one yet.
func (f *feed) first(number int, matches func(announcement) bool) (at time.Time, found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, a := range f.reconciles[number] {
		if matches(a) && (!found || a.at.Before(at)) {
			at, found = a.at, true
		}
	}
	return at, found
}

// announcements is the standard output of one process.
type announcements struct {
	feed    *feed
	process string
	partial []byte
}

func (w *announcements) Write(data []byte) (int, error) {
	w.feed.mu.Lock()
	defer w.feed.mu.Unlock()
	if w.feed.reconciles == nil {
		w.feed.reconciles = map[int][]announcement{}
	}
	for w.partial = append(w.partial, data...); ; {
		line, rest, whole := bytes.Cut(w.partial, []byte("\n"))
		if !whole {
			return len(data), nil
		}
		var at, stamp int64
		var number int
		if _, err := fmt.Sscan(string(line), &at, &number, &stamp); err != nil {
			return 0, fmt.Errorf("cannot read the announcement %q: %w", line, err)
		}
		w.feed.reconciles[number] = append(w.feed.reconciles[number], announcement{w.process, time.Unix(0, at), time.Unix(0, stamp)})
		w.partial = rest
	}
}

// waitFor waits for a matching reconcile, and returns how long after since it began.
func (f *fleet) waitFor(number int, since time.Time, matches func(announcement) bool) time.Duration {
	var at time.Time
	await(f.t, fmt.Sprint("a reconcile of object ", number), func() (found bool) {
		at, found = f.feed.first(number, func(a announcement) bool { return a.at.After(since) && matches(a) })
		return found
	})
	return at.Sub(since)
}

// A change is a user's write to an object.
type change struct {
	number int
	sent   time.Time
}

func (f *fleet) change(number int) (change, error) {
	c := change{number, time.Now()}
	return c, f.cluster.Client.Patch(f.t.Context(), object(f.config.Namespace, number), replica.StampPatch(c.sent))
}

func (f *fleet) mustChange(number int) change {
	c, err := f.change(number)
	harness.Must(f.t, err)
	return c
}

// wait returns the time from a change until a reconcile saw it.
func (f *fleet) wait(c change) time.Duration {
	return f.waitFor(c.number, c.sent, func(a announcement) bool { return !a.stamp.Before(c.sent) })
}
