package harness

import (
	"fmt"
	"testing"
	"time"
)

const (
	// Patience is how long a test waits for anything. Only a failure takes it all.
	Patience = 2 * time.Minute

	pollInterval = 100 * time.Millisecond
)

// Eventually waits until check returns nil. Its error should say what it saw
// instead: the last one ends the test when Patience runs out.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(pollInterval) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s: %v", Patience, what, err)
		}
	}
}

// Consistently ends the test if check returns an error at any time in a period.
func Consistently(t testing.TB, what string, period time.Duration, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(period); ; time.Sleep(pollInterval) {
		over := time.Now().After(deadline)
		if err := check(); err != nil {
			t.Fatalf("expected %s for %s: %v", what, period, err)
		}
		if over {
			return
		}
	}
}

// Expect returns what a check should: nil if a condition holds, or else what was seen.
func Expect(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}
