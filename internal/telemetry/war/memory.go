package war

import (
	"envshard.dev/envshard/internal/wire"
)

// maxObjects bounds the memory: the object written least lately is dropped first.
const maxObjects = 4096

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

// Deleted drops what is known of an object that we have deleted.
func (d *Detector) Deleted(target wire.Target) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if target.Name != "" {
		for _, target.Subresource = range []string{"", "status", "scale"} {
			d.objects.Remove(target)
		}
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

// Close drops everything.
func (d *Detector) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.objects.Purge()
}

func (d *Detector) dropped(target wire.Target, h *history) {
	d.disown(target, h)
	if h.war != nil {
		h.war.timer.Stop()
		delete(d.wars, h.war)
		h.war = nil
	}
}

func (d *Detector) disown(target wire.Target, h *history) {
	delete(d.owned[h.owner], target)
	if len(d.owned[h.owner]) == 0 {
		delete(d.owned, h.owner)
	}
}
