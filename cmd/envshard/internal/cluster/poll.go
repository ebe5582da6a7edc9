package cluster

import (
	"context"
	"time"
)

// pollEvery is the pace of a look at what watches have delivered.
const pollEvery = 100 * time.Millisecond

// Poll calls done at once and then at a steady pace, until it returns true or
// an error, or ctx ends. It is for conditions on what watches have delivered.
func Poll(ctx context.Context, done func() (bool, error)) error {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
		}
	}
}

// PollObjects is [Poll] for a condition that goes through every object.
func PollObjects(ctx context.Context, done func() (bool, error)) error {
	for {
		began := time.Now()
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(Rest(began, pollEvery)):
		}
	}
}

// maxRest keeps a look that was slow for another reason, such as an outage, from putting off the next for long.
const maxRest = 10 * time.Second

// Rest returns how long to wait after a look at every object that began at some time. Ten times the
// objects take ten times as long to move, and each look at them takes ten times as long too. So at a
// steady pace the looks would cost a hundred times as much. This keeps them to a tenth of the time.
func Rest(began time.Time, least time.Duration) time.Duration {
	return max(least, min(9*time.Since(began), maxRest))
}
