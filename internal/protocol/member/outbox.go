package member

import (
	"slices"
	"time"

	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// A Write is a request that a [Member] wants sent.
type Write struct {
	lease.Request
	// Reason is empty for a routine renewal.
	Reason string

	purpose purpose
	// from is the environment whose term a takeover ends.
	from string
	// unlessInUse is an environment whose use by any object calls the write off.
	unlessInUse string
	serial      uint64
	sentAt      lease.Instant
}

// A purpose decides how a write is logged and traced.
type purpose int

const (
	toRenew purpose = iota
	toMovePartitions
	toTakeOver
	toMaintain
)

// An outbox collects a step's writes, and remembers each until its result is
// known. Every step decides anew from the roster, so without that memory it would
// repeat a write until the watch brought the change.
type outbox struct {
	duration time.Duration
	serial   uint64
	ready    []Write
	pending  []pendingWrite
	// failure is why the member's own Lease, or its environment's, last could not be
	// written. It is nil once failedLease has changed.
	failure     error
	failedLease lease.Record
}

func newOutbox(leaseDuration time.Duration) *outbox { return &outbox{duration: leaseDuration} }

type pendingWrite struct {
	name, version string
	serial        uint64
	// The write may be repeated once timeout has passed since at.
	at      lease.Instant
	timeout time.Duration
	// awaitsWatch says that the server has a newer version. If the watch does not
	// bring it within the timeout, the member lists.
	awaitsWatch bool
}

// busy reports whether a write to this version of a Lease is pending.
func (o *outbox) busy(record lease.Record) bool {
	return slices.ContainsFunc(o.pending, func(p pendingWrite) bool { return p.name == record.Name && p.version == record.Version })
}

// awaits reports whether a write to any version of a Lease is pending.
func (o *outbox) awaits(name string) bool {
	return slices.ContainsFunc(o.pending, func(p pendingWrite) bool { return p.name == name })
}

// send queues a write, unless one to the same version is pending.
func (o *outbox) send(write Write, now lease.Instant) {
	if o.busy(write.Record) {
		return
	}
	o.serial++
	write.serial, write.sentAt = o.serial, now
	o.ready = append(o.ready, write)
	o.pending = append(o.pending, pendingWrite{name: write.Name, version: write.Version, serial: o.serial, at: now, timeout: o.duration * 3 / 4})
}

// answered shortens a write's timeout. One that failed may soon be tried again.
// After one that succeeded or lost a race, the watch gets time to bring the
// change.
func (o *outbox) answered(write Write, err error, now lease.Instant) {
	i := slices.IndexFunc(o.pending, func(p pendingWrite) bool { return p.serial == write.serial })
	if i < 0 {
		return
	}
	p := &o.pending[i]
	p.at, p.timeout = now, o.duration/20
	if p.awaitsWatch = err == nil || leaseclient.Lost(err); p.awaitsWatch {
		p.timeout = o.duration / 4
	}
}

// expire forgets the writes that need no more waiting for, and reports whether
// the watch has failed to bring the change of one.
func (o *outbox) expire(version func(leaseName string) string, now lease.Instant) (unheard bool) {
	o.pending = slices.DeleteFunc(o.pending, func(p pendingWrite) bool {
		if version(p.name) != p.version {
			return true
		}
		expired := now.AtMost(p.at) >= p.timeout
		unheard = unheard || (expired && p.awaitsWatch)
		return expired
	})
	if o.failure != nil && version(o.failedLease.Name) != o.failedLease.Version {
		o.failure = nil
	}
	return unheard
}

// overQuota reports whether a quota keeps the member from creating a Lease that it needs.
func (o *outbox) overQuota() bool { return o.failure != nil && leaseclient.OverQuota(o.failure) }

// revokeDead empties the holder of every dead Lease in an environment but the member's own, on
// the very version that was seen to be dead. It reports whether there was one.
func (o *outbox) revokeDead(e *roster.EnvironmentLease, ownID, reason string, now lease.Instant) (found bool) {
	for _, i := range e.Instances {
		if i.State(now) == liveness.Dead && i.ID != ownID {
			record, _ := i.Record()
			record.Holder = ""
			o.send(Write{Request: lease.Request{Record: record}, Reason: "revoked: " + reason, purpose: toMaintain}, now)
			found = true
		}
	}
	return found
}
