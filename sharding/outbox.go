package sharding

import (
	"slices"
	"time"

	"envshard.dev/envshard/lease"
)

// A Write is a request that a [Member] wants sent.
type Write struct {
	lease.Request
	// Reason is empty for a routine renewal.
	Reason string

	purpose purpose
	// subject is the environment that a takeover is from.
	subject string
	serial  uint64
}

type purpose int

const (
	toRenew purpose = iota
	toMovePartitions
	toTakeOver
	toTidy
)

// An outbox keeps a member from repeating a write before it can know the
// result. Results are only ever read from the watch, never from replies.
type outbox struct {
	duration time.Duration
	serial   uint64
	ready    []Write
	pending  []pendingWrite
}

type pendingWrite struct {
	name, version string
	serial        uint64
	// The write may be repeated once patience has passed since at.
	at       lease.Instant
	patience time.Duration
	// changed says that the server has a newer version, which the watch owes us.
	changed bool
}

func (o *outbox) busy(record lease.Record) bool {
	return slices.ContainsFunc(o.pending, func(p pendingWrite) bool { return p.name == record.Name && p.version == record.Version })
}

func (o *outbox) awaits(name string) bool {
	return slices.ContainsFunc(o.pending, func(p pendingWrite) bool { return p.name == name })
}

func (o *outbox) send(write Write, now lease.Instant) {
	if o.busy(write.Record) {
		return
	}
	o.serial++
	write.serial = o.serial
	o.ready = append(o.ready, write)
	o.pending = append(o.pending, pendingWrite{name: write.Name, version: write.Version, serial: o.serial, at: now, patience: o.duration * 3 / 4})
}

func (o *outbox) answered(write Write, err error, now lease.Instant) {
	i := slices.IndexFunc(o.pending, func(p pendingWrite) bool { return p.serial == write.serial })
	if i < 0 {
		return
	}
	p := &o.pending[i]
	p.at, p.patience = now, o.duration/20
	if p.changed = err == nil || lease.Lost(err); p.changed {
		p.patience = o.duration / 4
	}
}

// expire forgets the writes that need no more waiting for, and returns the
// Leases whose change the watch failed to bring.
func (o *outbox) expire(roster *Roster, now lease.Instant) (unheard []string) {
	o.pending = slices.DeleteFunc(o.pending, func(p pendingWrite) bool {
		if roster.version(p.name) != p.version {
			return true
		}
		expired := now.AtMost(p.at) >= p.patience
		if expired && p.changed {
			unheard = append(unheard, p.name)
		}
		return expired
	})
	return unheard
}

func (o *outbox) take() (writes []Write) {
	writes, o.ready = o.ready, nil
	return writes
}
