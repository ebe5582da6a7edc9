package sharding

import (
	"maps"
	"slices"
	"time"

	"envshard.dev/envshard/lease"
)

// An inquiry is something about an object that only the Leases can settle.
type inquiry struct {
	about subject
	Reference
}

type subject int

const (
	// aboutKeeper asks whether a loan's keeper is gone.
	aboutKeeper subject = iota + 1
	// aboutTerm asks whether anybody may still work under an unknown term.
	aboutTerm
	// aboutTakeover asks for the end of an absent environment's term.
	aboutTakeover
)

// An openInquiry is one that the member has taken up.
type openInquiry struct {
	inquiry
	// barrier is the first renewal sent after the question came up. Once it is
	// heard the roster is newer than the object, which makes it our live read.
	barrier uint64
	// missing says that the live read, at missedAt, did not find the term.
	missing  bool
	missedAt lease.Instant
}

// maxVoid bounds the answers that are remembered. A forgotten one is asked again.
const maxVoid = 4096

// inquire takes up new questions and settles those that it can.
func (m *Member) inquire(now lease.Instant) {
	sent, _ := m.hold.Progress()
	for _, q := range m.gate.takeInquiries() {
		m.inquiries = append(m.inquiries, &openInquiry{inquiry: q, barrier: sent + 1})
	}
	m.inquiries = slices.DeleteFunc(m.inquiries, func(q *openInquiry) bool {
		if !m.settle(q, now) {
			return false
		}
		m.settled = append(m.settled, q.inquiry)
		return true
	})
}

func (m *Member) settle(q *openInquiry, now lease.Instant) (done bool) {
	e := m.roster.environment(q.Environment)
	if e == nil {
		e = &environment{}
	}
	if q.about == aboutTakeover {
		return e.presence(now) == Staffed || (e.record.Term == "" && e.unreadable == nil)
	}
	if _, heard := m.hold.Progress(); heard < q.barrier {
		return false
	}
	switch {
	case q.about == aboutKeeper:
		if i := e.instance(q.Token); i == nil || i.record.Role != Keeping {
			m.declareVoid(q.inquiry)
		}
		return true
	case e.record.Term == q.Token, e.unreadable != nil, slices.Contains(e.record.Ended, q.Token):
		return true // The view knows this term, or who to ask.
	case !q.missing:
		q.missing, q.missedAt = true, now
		return false
	}
	// Nobody ended the term, so its Lease was deleted or overwritten. Each of
	// its instances either hears that or reaches its deadline within one duration.
	if now.AtLeast(q.missedAt) < m.longestDuration(q.Environment) {
		return false
	}
	m.declareVoid(q.inquiry)
	return true
}

// longestDuration is our best guess at the duration of an instance that we
// may never have seen. An empty name stands for any environment.
func (m *Member) longestDuration(environment string) (longest time.Duration) {
	for _, e := range m.roster.environments {
		if environment == "" || e.name == environment {
			longest = max(longest, e.longest)
		}
	}
	return max(longest, m.config.LeaseDuration)
}

func (m *Member) declareVoid(q inquiry) {
	if m.voidShared {
		if len(m.void) >= maxVoid {
			m.void = nil
		}
		fresh := make(map[inquiry]bool, len(m.void)+1)
		maps.Copy(fresh, m.void)
		m.void, m.voidShared = fresh, false
	}
	m.void[q] = true
}

// awaitsBarrier reports whether an inquiry needs a renewal to be heard.
func (m *Member) awaitsBarrier() bool {
	_, heard := m.hold.Progress()
	return slices.ContainsFunc(m.inquiries, func(q *openInquiry) bool { return q.about != aboutTakeover && heard < q.barrier })
}
