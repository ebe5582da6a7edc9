package harness

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"envshard.dev/envshard/internal/sandbox"
)

// Writes returns the writes in the audit log that match, refused ones included
// unless the filter says otherwise.
func (c *Cluster) Writes(t testing.TB, filter sandbox.Filter) []sandbox.Request {
	t.Helper()
	requests, err := c.Audit(filter)
	Must(t, err)
	var writes []sandbox.Request
	for _, request := range requests {
		if request.IsWrite() {
			writes = append(writes, request)
		}
	}
	return writes
}

// ExpectWrites waits for want matching writes, since the log can trail a watch,
// and returns them. If there are more, it lists them all and ends the test.
func (c *Cluster) ExpectWrites(t testing.TB, filter sandbox.Filter, want int) []sandbox.Request {
	t.Helper()
	var writes []sandbox.Request
	Eventually(t, fmt.Sprintf("%d writes", want), func() error {
		if writes = c.Writes(t, filter); len(writes) < want {
			return unexpected(writes)
		}
		return nil
	})
	if len(writes) > want {
		t.Fatalf("want %d writes, %v", want, unexpected(writes))
	}
	return writes
}

// ExpectQuiet ends the test if a matching write arrives within a period from now.
func (c *Cluster) ExpectQuiet(t testing.TB, filter sandbox.Filter, period time.Duration) {
	t.Helper()
	filter.Since = time.Now()
	Consistently(t, "no writes", period, func() error {
		if writes := c.Writes(t, filter); len(writes) > 0 {
			return unexpected(writes)
		}
		return nil
	})
}

func unexpected(writes []sandbox.Request) error {
	var lines strings.Builder
	for _, write := range writes {
		fmt.Fprintf(&lines, "\n\t%s", write)
	}
	return fmt.Errorf("got %d:%s", len(writes), &lines)
}
