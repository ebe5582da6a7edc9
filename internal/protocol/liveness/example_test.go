package liveness_test

import (
	"fmt"
	"time"

	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

// A holder stops before an observer gives it up, although their clocks are an
// hour apart.
func Example() {
	holderClock := func(d time.Duration) lease.Instant { return lease.Instant{Monotonic: d, Wall: d} }
	observerClock := func(d time.Duration) lease.Instant { return lease.Instant{Monotonic: d, Wall: d + time.Hour} }

	// The last renewal is sent, and both see it on their watches.
	hold := liveness.NewHold(10 * time.Second)
	number, _ := hold.Send(holderClock(0))
	hold.Hear(number, holderClock(0))
	var sighting liveness.Sighting
	sighting.See(lease.Record{Version: "7", Holder: "a", Duration: 10 * time.Second}, observerClock(0))

	for _, now := range []time.Duration{8 * time.Second, 9 * time.Second, 10 * time.Second} {
		fmt.Printf("%s: the holder has %s left, and looks %s\n", now, hold.Deadline().Left(holderClock(now)), sighting.State(observerClock(now)))
	}
	// Output:
	// 8s: the holder has 500ms left, and looks live
	// 9s: the holder has 0s left, and looks live
	// 10s: the holder has 0s left, and looks dead
}
