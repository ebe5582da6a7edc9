package shardmanager

import (
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/member"
)

func TestTheShutdownTimeoutCoversTheDrain(t *testing.T) {
	for name, c := range map[string]struct {
		configured  *time.Duration
		drain, want time.Duration
	}{
		"the defaults":         {nil, 5 * time.Second, 30 * time.Second},
		"a long drain":         {nil, 45 * time.Second, 50 * time.Second},
		"a still longer limit": {new(time.Minute), 45 * time.Second, time.Minute},
		"no wait":              {new(time.Duration(0)), 45 * time.Second, 0},
		"no limit":             {new(-time.Second), 45 * time.Second, -time.Second},
	} {
		got := shutdownTimeout(c.configured, member.Config{LeaseDuration: 10 * time.Second, DrainTimeout: c.drain})
		if got != c.want {
			t.Errorf("with %s: got %s, want %s", name, got, c.want)
		}
	}
}
