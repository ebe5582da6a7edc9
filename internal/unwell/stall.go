package unwell

import "time"

// An instance that is stalled, and has no valid Lease in which to say so, keeps an Event up to date.
const (
	// StallReason is that Event's reason.
	StallReason = "InstanceStalled"
	// StallRenewal is how often the Event is written. It is fixed, since "envshard status" believes only a fresh one.
	StallRenewal = 10 * time.Second
)
