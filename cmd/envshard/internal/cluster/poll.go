package cluster

import (
	"context"
	"time"
)

const (
	pollEvery = 100 * time.Millisecond
	// pacePerObject is many times what it takes to sort and judge an object.
	pacePerObject = 100 * time.Microsecond
)

// Poll calls done at once and then at a steady pace, until it returns true or
// an error, or ctx ends. It is for conditions on what watches have delivered.
func Poll(ctx context.Context, done func() (bool, error)) error {
	return PollEvery(ctx, pollEvery, done)
}

// PollEvery is [Poll] at another pace.
func PollEvery(ctx context.Context, pace time.Duration, done func() (bool, error)) error {
	ticker := time.NewTicker(pace)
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

// Pace returns how long to leave between two looks at all of the mirror's objects. Ten times the
// objects take ten times as long to move, and each look at them takes ten times as long too. So at
// one pace for every size, the looks would cost a hundred times as much.
func (m *Mirror) Pace() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	var pace time.Duration
	for _, scope := range m.scopes {
		pace += time.Duration(len(scope.objects)) * pacePerObject
	}
	return max(pace, pollEvery)
}
