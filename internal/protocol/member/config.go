package member

import (
	"io"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/rollout"
)

// Config is what a [Member] is started with. Names must have been through [format.ParseName].
type Config struct {
	Operator, Environment, LeaseNamespace string
	// LeaseDuration is at most [format.MaxLeaseDuration].
	LeaseDuration time.Duration
	// DrainTimeout is how long reconciles get to end before they are cancelled.
	DrainTimeout time.Duration
	Profile      format.Profile
	// Version and Host are for people.
	Version, Host string
	// Keeper makes a member that only keeps its environment present. It takes
	// no partitions, never leads, and ends when it loses its Lease.
	Keeper bool
	// LoanScopes are what a keeper borrows, besides the objects whose loan
	// annotation names it.
	LoanScopes []format.LoanScope
	// Build is ARCHITECTURE-HASH of the binary. It tells builds apart that have the same Version.
	Build string
	// Offer, if it has steps, asks the default environment's leader to roll this environment out.
	Offer rollout.Plan
	// Watchers is how many instances of a large environment hear every renewal. Zero means three.
	Watchers int
	// NewToken makes identities and terms: short DNS labels that never repeat.
	// Nil means random ones.
	NewToken func() string
	// CrashNote, unless it is nil, gets a note of about 1.4 kB for [Member.ObserveCrash]: first
	// whole, and then a few bytes for every reconcile and write. It is called under a lock,
	// and must not block. What it was given must outlast the process, in that order.
	CrashNote io.WriterAt
}

// IsDefault reports whether the environment is the default one.
func (c *Config) IsDefault() bool { return c.Environment == c.Profile.DefaultEnvironment }
