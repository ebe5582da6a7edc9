// Package war notices that our writes to an object keep being undone.
//
// A write's reply cannot show that: it looks the same whether a field was put
// right or was right already, and our write erases the record of the rival's.
// So when writes begin to repeat themselves, the detector asks for a look at the
// object just before the next few, and compares each look with the reply.
package war

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"envshard.dev/envshard/internal/telemetry/fields"
	"envshard.dev/envshard/internal/wire"
)

// Looks at all objects together, besides those for repairs and for wars, which
// have a limit for each object.
const looksPerSecond, lookBurst = 5, 50

// A Detector remembers the objects written most lately. It is safe for concurrent use.
type Detector struct {
	seed  maphash.Seed
	ended func(War)
	looks *rate.Limiter

	mu      sync.Mutex
	objects *simplelru.LRU[wire.Target, *history]
	// Invariant: owned and wars hold only what objects holds.
	owned map[Owner]map[wire.Target]struct{}
	wars  map[*ongoing]struct{}
}

// New returns a Detector that calls ended when a war has been quiet for [Quiet].
// A war whose object is forgotten has not ended, and just leaves [Detector.Wars].
func New(seed maphash.Seed, ended func(War)) *Detector {
	d := &Detector{
		seed: seed, ended: ended, looks: rate.NewLimiter(looksPerSecond, lookBurst),
		owned: map[Owner]map[wire.Target]struct{}{}, wars: map[*ongoing]struct{}{},
	}
	d.objects, _ = simplelru.NewLRU(maxObjects, d.dropped) // It fails only on a size below 1.
	return d
}

// Before says whether the object should be looked at before w is sent, and which
// resourceVersion our last write left it at.
func (d *Detector) Before(w Write) (look bool, version string) {
	marks, now := w.marks(d.seed), time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	h, ok := d.objects.Peek(w.Target)
	if !ok {
		return w.Repair, ""
	}
	h.expire(now)
	switch repeat := h.repeatedBy(marks); {
	case w.Repair, w.Claim && repeat:
		look = true
	case repeat && h.repeats > 0 && (h.looksLeft > 0 || d.beginRun(h, w, now)):
		h.looksLeft--
		look = true
	}
	return look, h.version
}

// beginRun gives an object a run of looks, if it is due one and one can be spared.
func (d *Detector) beginRun(h *history, w Write, now time.Time) bool {
	// A write that builds on our own last one has nothing to put back.
	if w.Basis == h.version || now.Sub(h.runBegan) < runEvery {
		return false
	}
	// A war is followed outside the common limit, or it would seem to have ended.
	if h.war == nil && !d.looks.AllowN(now, looksPerRun) {
		return false
	}
	h.runBegan, h.looksLeft = now, looksPerRun
	return true
}

// After accounts for a write that succeeded.
func (d *Detector) After(w Write, reply Reply) (War, News) {
	var before, after fields.Object
	seen := reply.Before != nil && !reply.Created
	if seen {
		var readBefore, readAfter bool
		before, readBefore = fields.ReadObject(d.seed, reply.Before)
		after, readAfter = fields.ReadObject(d.seed, reply.After)
		seen = readBefore && readAfter
	}
	marks, now := w.marks(d.seed), time.Now()

	d.mu.Lock()
	defer d.mu.Unlock()
	h := d.history(w)
	h.expire(now)
	same := h.version == reply.ResourceVersion
	h.version, h.lastWrite = reply.ResourceVersion, now
	found := War{Target: w.Target, Kind: reply.Kind, UID: reply.UID}
	switch {
	case reply.Created:
		again := h.created
		h.created, h.changed = true, nil
		if !again {
			h.recreation = change{}
		} else if h.recreation.strike(now); h.recreation.strikes > strikesForWar {
			found.Field = WholeObject
			return d.undone(h, found, now)
		}
	case same:
		// Nobody has written since we did, this write included.
	case seen:
		h.remember(marks)
		if path, rival, war := h.compare(now, before, after, w); war {
			found.Field, found.Rival = path.String(), rival
			return d.undone(h, found, now)
		}
	default:
		h.remember(marks)
		h.unseen(w.touches)
	}
	return War{}, Nothing
}
