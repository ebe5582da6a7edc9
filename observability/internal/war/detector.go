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
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/observability/internal/fields"
	"envshard.dev/envshard/observability/internal/wire"
)

const (
	// WholeObject is the field of a war in which the rival deletes what we create.
	WholeObject = "(whole object)"

	maxObjects = 4096
	// Looks at all objects together, besides those before repairs, which have a limit of their own.
	looksPerSecond, lookBurst = 5, 50
	// client-go passes one Event in five minutes for an object that has had many.
	remindEvery = 5 * time.Minute
)

// An Owner is the object whose reconcile made a write. It is zero outside any.
type Owner struct{ Kind, Namespace, Name string }

// A War is one object that is fought over.
type War struct {
	wire.Target
	Kind         string
	UID          types.UID
	Field, Rival string
}

// A Write is a write to a named object, or to its status or scale.
type Write struct {
	wire.Target
	Owner Owner
	// Patch is nil for a write of the whole object.
	Patch *fields.Patch
	// Claim and Repair mark the library's own writes, which are too few to wait for a pattern.
	Claim, Repair bool
}

// A Reply is what came of a Write that succeeded.
type Reply struct {
	wire.Head
	Created bool
	// Before and After are the object in JSON, if it was looked at.
	Before, After []byte
}

// News says what a write has shown.
type News int

// A war is Found once, and is said to be Continuing every few minutes after that.
const (
	Nothing News = iota
	Found
	Continuing
)

type ongoing struct {
	War
	undone, told time.Time
	timer        *time.Timer
}

// A Detector remembers the objects written most lately. It is safe for concurrent use.
type Detector struct {
	seed  maphash.Seed
	ended func(War)
	looks *rate.Limiter

	mu      sync.Mutex
	closed  bool
	objects *simplelru.LRU[wire.Target, *history]
	// Invariant: owned and wars hold only what objects holds.
	owned map[Owner]map[wire.Target]struct{}
	wars  map[*ongoing]struct{}
}

// New returns a Detector that calls ended when a war has been quiet for [Quiet],
// or its object is forgotten.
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
	marks, now := d.marks(w), time.Now()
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
	case repeat && h.repeats > 0 && h.mayLook(now) && (h.war != nil && d.few() || d.looks.Allow()):
		h.looksLeft--
		look = true
	}
	return look, h.version
}

// few reports whether the wars are few enough to be followed outside the common
// limit, so that busy objects cannot make one seem to have ended.
func (d *Detector) few() bool { return len(d.wars) <= lookBurst }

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
	marks, now := d.marks(w), time.Now()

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
		if path, rival, war := h.compare(now, before, after, w.touches); war {
			found.Field, found.Rival = path.String(), rival
			return d.undone(h, found, now)
		}
	default:
		h.remember(marks)
		h.unseen(w.touches)
	}
	return War{}, Nothing
}

func (w Write) touches(path fields.Path) bool {
	if w.Patch != nil {
		return w.Patch.Touches(path)
	}
	// An update of the object leaves its status alone, and the other way round.
	return fields.Path("").Key("status").Covers(path) == (w.Subresource == "status")
}

// marks hashes each field with its value. Writes too large for that all get one mark.
func (d *Detector) marks(w Write) []uint64 {
	if w.Patch == nil || len(w.Patch.Values) > maxMarks/2 {
		return []uint64{0}
	}
	marks := make([]uint64, 0, len(w.Patch.Values))
	for path, value := range w.Patch.Values {
		marks = append(marks, maphash.String(d.seed, string(path))^value)
	}
	return marks
}

func (d *Detector) history(w Write) *history {
	h, ok := d.objects.Get(w.Target)
	if ok && h.owner == w.Owner {
		return h
	}
	if ok {
		d.disown(w.Target, h)
	} else {
		h = &history{}
		d.objects.Add(w.Target, h)
	}
	h.owner = w.Owner
	if d.owned[w.Owner] == nil {
		d.owned[w.Owner] = map[wire.Target]struct{}{}
	}
	d.owned[w.Owner][w.Target] = struct{}{}
	return h
}

func (d *Detector) undone(h *history, found War, now time.Time) (War, News) {
	news := Nothing
	switch {
	case h.war == nil:
		war := &ongoing{War: found}
		war.timer = time.AfterFunc(Quiet, func() { d.endIfQuiet(h, war) })
		h.war, d.wars[war], news = war, struct{}{}, Found
	case now.Sub(h.war.told) >= remindEvery, h.war.Rival == "" && found.Rival != "":
		h.war.War, news = found, Continuing
	}
	if news != Nothing {
		h.war.told = now
	}
	h.war.undone = now
	return h.war.War, news
}

func (d *Detector) endIfQuiet(h *history, war *ongoing) {
	d.mu.Lock()
	left := Quiet - time.Since(war.undone)
	over := h.war == war && left <= 0
	if over {
		h.war = nil
		delete(d.wars, war)
	} else if h.war == war {
		war.timer.Reset(left)
	}
	d.mu.Unlock()
	if over {
		d.ended(war.War)
	}
}

// Wars returns the wars that are going on.
func (d *Detector) Wars() []War {
	d.mu.Lock()
	defer d.mu.Unlock()
	wars := make([]War, 0, len(d.wars))
	for war := range d.wars {
		wars = append(wars, war.War)
	}
	return wars
}

// Deleted drops what is known of an object that we have deleted.
func (d *Detector) Deleted(target wire.Target) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if target.Name != "" {
		d.objects.Remove(target)
		return
	}
	for _, known := range d.objects.Keys() {
		if known.Resource == target.Resource && known.Namespace == target.Namespace {
			d.objects.Remove(known)
		}
	}
}

// Forget drops what is known of everything that owner's reconciles wrote. Its
// next owner's writes would otherwise look like a rival's, should it come back.
func (d *Detector) Forget(owner Owner) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for target := range d.owned[owner] {
		d.objects.Remove(target)
	}
}

// Close drops everything, and does not say that its wars have ended.
func (d *Detector) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	d.objects.Purge()
}

func (d *Detector) dropped(target wire.Target, h *history) {
	d.disown(target, h)
	if h.war != nil {
		h.war.timer.Stop()
		delete(d.wars, h.war)
		if !d.closed {
			go d.ended(h.war.War) // Not under the lock.
		}
		h.war = nil
	}
}

func (d *Detector) disown(target wire.Target, h *history) {
	delete(d.owned[h.owner], target)
	if len(d.owned[h.owner]) == 0 {
		delete(d.owned, h.owner)
	}
}
