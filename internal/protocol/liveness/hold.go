package liveness

import (
	"time"

	"envshard.dev/envshard/lease"
)

// A Hold tells the holder of a Lease when to renew it, and when to stop working.
//
// A valid Hold proves two things, each for a moment that is less than a duration
// ago. The server stored a renewal that was sent then, so nobody can have revoked
// the Lease. And the holder has seen every change to the watched Leases from before
// then, so it would know if one had been deleted.
//
// A renewal that comes back on the watch proves both. Where the watch is late, a
// reply proves the first and a list the second.
type Hold struct {
	duration time.Duration
	// sent has the latest renewals, at their number modulo its length. An older
	// one that still comes back is too old to matter.
	sent [16]span
	// last is the number of the last renewal sent, stored that of the last which is
	// known to be stored, and heard that of the last which the holder has seen among
	// the Leases. Zero means none. Invariant: heard <= stored <= last.
	last, stored, heard uint64
	deadline            Deadline
	// storedAt and informedAt are when the two proofs last arrived.
	storedAt, informedAt lease.Instant
	// Renewals up to the number stretchedUntil ask for more than duration: see [Hold.Send].
	stretchedUntil uint64
}

// stretchedRenewals follow a slow one. They are many, so that a delay that varies
// does not change the duration all the time.
const stretchedRenewals = 12

// NewHold returns the account of a Lease of the given duration, not yet held.
func NewHold(duration time.Duration) *Hold {
	return &Hold{duration: duration}
}

// Send notes that a renewal is about to be sent, and returns the number and the
// duration that it must carry.
//
// Each renewal needs the version that the last one made, so it takes two round
// trips to replace one. While those are slow, the duration is half as long again.
// It then covers two requests that each take up to half a duration.
func (h *Hold) Send(now lease.Instant) (number uint64, duration time.Duration) {
	h.last++
	if duration = h.duration; h.last <= h.stretchedUntil {
		duration += duration / 2
	}
	h.sent[h.last%uint64(len(h.sent))] = workingSpan(now, duration)
	return h.last, duration
}

// Stored notes that the server has stored the renewal with this number, and
// reports whether that is news.
func (h *Hold) Stored(number uint64, now lease.Instant) bool {
	if number <= h.stored || !h.remembers(number) {
		return false
	}
	h.stored, h.storedAt, h.deadline.renewed = number, now, h.sent[number%uint64(len(h.sent))]
	// A request gives up at half a duration, so a longer wait was an outage or a pause.
	if took := now.AtLeast(h.deadline.renewed.from); took >= h.duration*3/10 && took < h.duration*6/10 {
		h.stretchedUntil = h.last + stretchedRenewals
	}
	return true
}

// Hear notes that the holder's copy of the Leases has the renewal with this number.
func (h *Hold) Hear(number uint64, now lease.Instant) {
	if h.Stored(number, now); number > h.heard && h.remembers(number) {
		h.heard = number
		h.Listed(h.sent[number%uint64(len(h.sent))].from, now)
	}
}

// Listed notes that the holder's copy of the Leases has every change from before asked.
func (h *Hold) Listed(asked, now lease.Instant) {
	if informed := &h.deadline.informed; *informed == (span{}) || asked.AtLeast(informed.from) > 0 {
		// This span is never stretched. Whoever finds a Lease deleted may not have
		// seen its last duration.
		*informed, h.informedAt = workingSpan(asked, h.duration), now
	}
}

func (h *Hold) remembers(number uint64) bool {
	return number <= h.last && h.last-number < uint64(len(h.sent))
}

// Drop ends the hold. Numbering goes on, so that the Hold can serve the
// holder's next Lease.
func (h *Hold) Drop() { h.deadline = Deadline{} }

// Progress returns the numbers of the last renewals sent, stored and heard.
func (h *Hold) Progress() (sent, stored, heard uint64) { return h.last, h.stored, h.heard }

// Deadline returns the moment at which the holder must stop.
func (h *Hold) Deadline() Deadline { return h.deadline }

// Due reports whether it is time to renew: four times in a duration.
func (h *Hold) Due(now lease.Instant) bool { return h.deadline.renewed.older(now, h.duration/4) }

// ListDue reports whether the watch is so late that the holder should list. A list
// that takes up to half a duration is then still in time.
func (h *Hold) ListDue(now lease.Instant) bool {
	return h.deadline.renewed != span{} && h.deadline.informed.older(now, h.duration*35/100)
}

// CutOff reports whether the holder has heard too little to judge others by their
// silence. In an outage it turns true before any Lease of the same duration can look
// dead. It goes by when the proofs arrived, so a server that is slow but steady cuts
// nobody off.
func (h *Hold) CutOff(now lease.Instant) bool {
	return h.deadline.Left(now) == 0 || max(now.AtMost(h.storedAt), now.AtMost(h.informedAt)) >= h.duration*6/10
}

// A Deadline is the end of a [Hold]. The zero value has passed.
type Deadline struct{ renewed, informed span }

// Left returns the time until the deadline on whichever clock gets there
// first, or zero once it has passed.
func (d Deadline) Left(now lease.Instant) time.Duration {
	return min(d.renewed.left(now), d.informed.left(now))
}

// A span is a time for which one proof is good. The zero value is over.
type span struct {
	from   lease.Instant
	length time.Duration
}

// workingSpan ends 15% early: 10% for clock drift, and 5% for the holder's work to end.
func workingSpan(from lease.Instant, duration time.Duration) span {
	return span{from, duration * 85 / 100}
}

func (s span) left(now lease.Instant) time.Duration {
	if s.length == 0 {
		return 0
	}
	return max(0, s.length-now.AtMost(s.from))
}

func (s span) older(now lease.Instant, age time.Duration) bool {
	return s.length == 0 || now.AtMost(s.from) >= age
}
