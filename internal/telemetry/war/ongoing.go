package war

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/wire"
)

const (
	// WholeObject is the field of a war in which the rival deletes what we create.
	WholeObject = "(whole object)"

	// client-go passes one Event in five minutes for an object that has had many.
	remindEvery = 5 * time.Minute
)

// A War is one object that is fought over.
type War struct {
	wire.Target
	Kind         string
	UID          types.UID
	Field, Rival string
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

// Wars returns the wars that are going on, in order of field and rival.
func (d *Detector) Wars() []War {
	d.mu.Lock()
	defer d.mu.Unlock()
	wars := make([]War, 0, len(d.wars))
	for war := range d.wars {
		wars = append(wars, war.War)
	}
	slices.SortFunc(wars, func(a, b War) int { return cmp.Or(cmp.Compare(a.Field, b.Field), cmp.Compare(a.Rival, b.Rival)) })
	return wars
}
